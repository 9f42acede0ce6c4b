"""YASA's probabilities for a night, computed in worker processes and cached."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import PackageNotFoundError, version

import loky
import numpy as np

from stgraph_kd import cache
from stgraph_kd.errors import InputError, listing
from stgraph_kd.io.channels import NEUTRAL_REFERENCES, parse_channel
from stgraph_kd.io.montage import Pick
from stgraph_kd.io.night import Night, OpenNight
from stgraph_kd.io.recordings.recording import Samples
from stgraph_kd.io.recordings.signals import thread_count
from stgraph_kd.progress import log
from stgraph_kd.sleep import SFREQ

# YASA was trained on a central EEG against a mastoid, the left EOG and the chin.
_EEG_BY_PREFERENCE = ("C4", "C3", "Cz", "F4", "F3", "Fz", "Fpz")
_COLUMNS = ["WAKE", "N1", "N2", "N3", "REM"]
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "1")


class Yasa:
    name = "yasa"

    def __init__(self, pool: loky.ProcessPoolExecutor, release: str) -> None:
        self._pool = pool
        self._release = release
        self._montages: set[str] = set()

    def probabilities(
        self, night: OpenNight, digests: tuple[str, str], requests: Sequence[str]
    ) -> Samples:
        """[epoch, stage]. `requests` may name channels. It may be called from several threads."""
        candidates = _candidates(night, requests)
        key = digests, candidates, night.start, night.epoch_count, night.recording.gaps
        path = cache.entry(key, self.name, self._release, suffix=".npy")
        if not cache.is_complete(path):
            found = {kind: _first_alive(night, picks) for kind, picks in candidates.items()}
            alive = {kind: channel for kind, channel in found.items() if channel is not None}
            if "eeg" not in alive:
                raise InputError(
                    f"{night.recording.name} has no live EEG channel that we know, and YASA needs "
                    f"one. It has {listing(night.montage.labels)}."
                )
            self._tell(listing([channel.channels[0] for channel in alive.values()]))
            signals = {kind: channel.signals.ravel() for kind, channel in alive.items()}
            cache.save_array(path, self._pool.submit(_stage, signals).result())
        return np.load(path)

    def _tell(self, montage: str) -> None:
        if montage not in self._montages:
            self._montages.add(montage)
            log.info(f"YASA reads {montage}.")


@contextmanager
def open_yasa() -> Iterator[Yasa]:
    """Its processes start with the first night that the cache does not have."""
    try:
        release = version("yasa")
    except PackageNotFoundError:
        raise InputError(
            "--pretrained yasa needs YASA. Install stgraph_kd with the extra 'yasa'."
        ) from None
    pool = loky.ProcessPoolExecutor(thread_count(), env=_ONE_THREAD)
    try:
        yield Yasa(pool, release)
    finally:
        pool.shutdown(kill_workers=True)


def _candidates(night: OpenNight, requests: Sequence[str]) -> dict[str, list[Pick]]:
    """By kind, the best first. They are the recording's own, whatever the student reads."""
    if night.features:
        raise InputError(f"{night.recording.name} holds features, and YASA reads signals.")
    montage = night.montage
    renamed = [request for request in requests if "=" in request]
    picks = [pick for name in (*renamed, *montage.defaults()) if (pick := montage.find(name))]

    def rank(pick: Pick) -> tuple[int, bool, int]:
        channel = parse_channel(pick.name)
        is_bipolar = channel.kind == "eeg" and channel.reference not in NEUTRAL_REFERENCES
        order = (*_EEG_BY_PREFERENCE, "E1", channel.active)
        return montage.file_of(pick), is_bipolar, order.index(channel.active)

    def kind_of(pick: Pick) -> str:
        named = parse_channel(pick.name)
        return named.kind if named.is_known else montage.channels[pick.terms[0][0]].kind

    return {
        kind: sorted((p for p in picks if kind_of(p) == kind), key=rank)
        for kind in ("eeg", "eog", "emg")
    }


def _first_alive(night: OpenNight, picks: list[Pick]) -> Night | None:
    read = (night.read([pick]) for pick in picks)
    return next((each for each in read if each.amplitudes[0]), None)


def _stage(signals: dict[str, Samples]) -> Samples:
    """In a worker. Takes microvolts by kind."""
    import mne
    import yasa

    info = mne.create_info(list(signals), SFREQ, list(signals))
    raw = mne.io.RawArray(1e-6 * np.array(list(signals.values()), float), info, verbose="error")
    with warnings.catch_warnings():
        # It warns of each flat epoch, and that its classifier is from an older scikit-learn.
        warnings.simplefilter("ignore")
        staging = yasa.SleepStaging(raw, **{f"{kind}_name": kind for kind in signals})
        return staging.predict().proba[_COLUMNS].to_numpy(np.float32)
