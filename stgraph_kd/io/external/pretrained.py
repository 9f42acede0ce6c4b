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
_YASA_COLUMNS = ["WAKE", "N1", "N2", "N3", "REM"]
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "1")


class Yasa:
    """YASA's pretrained stager as an external teacher. `open_yasa` makes one."""

    name = "yasa"

    def __init__(self, pool: loky.ProcessPoolExecutor, release: str) -> None:
        self._pool = pool
        self._release = release
        self._logged: set[str] = set()

    def probabilities(
        self, night: OpenNight, digests: tuple[str, str], requests: Sequence[str]
    ) -> Samples:
        """Return YASA's probabilities, [epoch, stage]. It may be called from several threads.

        Args:
            digests: What identifies the recording's content in the cache.
            requests: The user's `--channels`, of which only renamings such as `C3-M2=EEG 1` count.
        """
        candidates = _rank_channels(night, requests)
        key = digests, candidates, night.start, night.epoch_count, night.recording.gaps
        path = cache.entry(key, self.name, self._release, suffix=".npy")
        if not cache.is_complete(path):
            live = {}
            for kind, picks in candidates.items():
                channel = _read_first_live_channel(night, picks)
                if channel is not None:
                    live[kind] = channel
            if "eeg" not in live:
                raise InputError(
                    f"{night.recording.name} has no live EEG channel that we know, and YASA needs "
                    f"one. It has {listing(night.montage.labels)}."
                )
            self._log_channels_once(listing([channel.channels[0] for channel in live.values()]))
            signals = {kind: channel.signals.ravel() for kind, channel in live.items()}
            cache.save_array(path, self._pool.submit(_run_yasa, signals).result())
        return np.load(path)

    def _log_channels_once(self, montage: str) -> None:
        if montage not in self._logged:
            self._logged.add(montage)
            log.info(f"YASA reads {montage}.")


@contextmanager
def open_yasa() -> Iterator[Yasa]:
    """Yield a `Yasa`, whose processes start with the first night that the cache does not have."""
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


def _rank_channels(night: OpenNight, requests: Sequence[str]) -> dict[str, list[Pick]]:
    """Return the recording's EEG, EOG and EMG channels by kind, with the best for YASA first.

    `requests` are the values of `--channels`. Only those of the form `NAME=LABEL` are used.
    """
    if night.features:
        raise InputError(f"{night.recording.name} holds features, and YASA reads signals.")
    montage = night.montage
    renamed = [request for request in requests if "=" in request]
    picks = [pick for pick in map(montage.find, (*renamed, *montage.defaults())) if pick]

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


def _read_first_live_channel(night: OpenNight, picks: list[Pick]) -> Night | None:
    """Return the first of `picks` that is not flat throughout, as a one-channel night, or None."""
    channels = (night.read([pick]) for pick in picks)
    return next((channel for channel in channels if channel.amplitudes[0]), None)


def _run_yasa(signals: dict[str, Samples]) -> Samples:
    """Return YASA's probabilities [epoch, stage] for one signal in microvolts of each kind."""
    import mne
    import yasa

    info = mne.create_info(list(signals), SFREQ, list(signals))
    raw = mne.io.RawArray(1e-6 * np.array(list(signals.values()), float), info, verbose="error")
    with warnings.catch_warnings():
        # It warns of each flat epoch, and that its classifier is from an older scikit-learn.
        warnings.simplefilter("ignore")
        staging = yasa.SleepStaging(raw, **{f"{kind}_name": kind for kind in signals})
        return staging.predict().proba[_YASA_COLUMNS].to_numpy(np.float32)
