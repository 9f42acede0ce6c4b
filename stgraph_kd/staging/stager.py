"""`Stager`, which loads an exported student and stages recordings with it."""

import base64
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stgraph_kd.errors import InputError, as_input_error, listing, warn
from stgraph_kd.io.channel_choice import eeg_by_preference
from stgraph_kd.io.channel_statistics import ChannelStatistics, StatisticsAccumulator
from stgraph_kd.io.montage import Pick
from stgraph_kd.io.night import Night, OpenNight, describe_kind, open_night
from stgraph_kd.io.positions import describe_montage
from stgraph_kd.io.recordings.formats import PathOrName, PathOrRaw, recordings_among
from stgraph_kd.io.recordings.recording import Samples
from stgraph_kd.io.recordings.signals import epoch_peak_to_peak, is_not_flat
from stgraph_kd.memory import keep_freed_memory
from stgraph_kd.ownership import digest
from stgraph_kd.pretrained import PACKAGED_STUDENTS, is_packaged, resolve_model
from stgraph_kd.runs import Run, open_run
from stgraph_kd.sleep import (
    MIN_QUALITY,
    in_four_stages,
    most_likely,
    without_absurd_epochs,
)
from stgraph_kd.staging.card import (
    CHECK_EPOCHS,
    EARLIER_ENCODINGS,
    ENCODER_KEY,
    INPUT,
    MONTAGE,
    OUTPUT,
    QUALITY,
    QUALITY_KEY,
    STATE,
    ModelCard,
)
from stgraph_kd.staging.channel_requests import ChannelRequests
from stgraph_kd.staging.doubts import find_doubts, length_doubts, quality_doubts
from stgraph_kd.staging.lights import LightsTime, time_in_bed
from stgraph_kd.staging.onnx_session import open_session, with_quality_output
from stgraph_kd.staging.result import Staging
from stgraph_kd.staging.stream import Stream

# A night's fingerprint hashes a few samples of every epoch, which is enough to tell nights apart.
_FINGERPRINT_STRIDE = 499
_SAMPLES_AT_ONCE = 2**20
# Each read has a fixed cost for each channel, so very short reads are slow.
_MIN_EPOCHS_PER_READ = 16
_MAX_CHANNELS_TRIED = 4
_MIN_SHARE_STAGED = 0.75


class StagerOutput(NamedTuple):
    """The outputs of an exported student for one night."""

    #: The probabilities [epoch, stage]. An epoch that cannot be staged has a row of zeros.
    probabilities: Samples
    #: The probability [epoch, channel] that a channel is usable. It is zero for a flat channel.
    quality: Samples


class Stager:
    """Stages nights with an exported student, in ONNX Runtime.

    The file holds the expected output for a synthetic input, and is refused if it does not give it.

    Args:
        model: A `student.onnx`, the run folder that holds one, or the name of a student that comes
            with the package: `"sleep-edf"` or the causal `"sleep-edf-live"`.
        channels: The labels of channels that the recordings name differently from the model, each
            as `"C3-M2=its label"`. A student trained with channel dropout takes any channels here.
            By default, it uses those of its own that a recording has, or else the recording's. A
            packaged student takes any one EEG channel, and by default picks one itself.
        threads: The number of threads. The default, 0, uses all cores.

    Attributes:
        path: The ONNX file.
        card: The file's metadata, such as `channels`, `sfreq` and `causal`.
    """

    def __init__(
        self, model: PathOrName, *, channels: Sequence[str] = (), threads: int = 0
    ) -> None:
        keep_freed_memory()
        self._threads = threads
        model = resolve_model(model)
        _check_is_model(model)
        self.path = open_run(model).file("student.onnx") if model.is_dir() else model
        with as_input_error(self.path, "an ONNX model; it is damaged, or something else"):
            content = self.path.read_bytes()
            #: The first half of the SHA-256 hash of the ONNX file.
            self.digest = digest(content)
            self._has_quality = QUALITY_KEY.encode() in content
            if self._has_quality:
                content = with_quality_output(content)
            self._content = content
            # With a separate encoder, optimising the graph takes as long as running 50 nights.
            has_encoder = ENCODER_KEY.encode() in content
            self._session = open_session(content, threads, optimised=not has_encoder)
            metadata = self._session.get_modelmeta().custom_metadata_map
            self.card = ModelCard.from_metadata(self.path, metadata)
            self._encoder = None
            if ENCODER_KEY in metadata:  # One thread, since the others read the recording.
                self._encoder = open_session(base64.b64decode(metadata[ENCODER_KEY]), 1)
            check = self.probabilities(self.card.reference_input(CHECK_EPOCHS))
            if not np.allclose(check, self.card.check, atol=2e-3):
                raise InputError(
                    f"{self.path} is damaged: it fails its own check. Export it again."
                )
        if model.is_dir() and self.card.calibrated is None:
            self.card = _add_results_to_card(self.card, open_run(model))
        self._requests = ChannelRequests(self.card, self.name, channels)

    @property
    def name(self) -> str:
        """The model's name in messages, which is its path or the name of a packaged student."""
        return self.path.parent.name if is_packaged(self.path) else str(self.path)

    @property
    def warnings(self) -> list[str]:
        """A warning for each check that the student failed at the end of its training."""
        failures = self.card.failures
        return [f"{self.path} failed a check in training. {failure}" for failure in failures]

    def probabilities(self, signals: Samples, channels: Sequence[str] = ()) -> Samples:
        """Compute the stage probabilities of a night that is already cut into epochs.

        Args:
            signals: The night [epoch, channel, sample or feature], as for `run`.
            channels: The names of its channels, as for `run`.

        Returns:
            Probabilities [epoch, stage]. An epoch that cannot be staged has a row of zeros.
        """
        return self.run(signals, channels).probabilities

    def run(self, signals: Samples, channels: Sequence[str] = ()) -> StagerOutput:
        """Compute the probabilities and signal quality of a night that is already cut into epochs.

        The preprocessing is part of the model, so do not filter or standardise the signals.

        Args:
            signals: Microvolts [epoch, channel, 3000] at 100 Hz, or [epoch, channel, feature] for a
                student of feature nights. Zeros mark missing data, and NaN is refused.
            channels: The names of the channels, for a student that takes other montages. By
                default, they are `card.channels`, in that order.

        Returns:
            A named tuple of `probabilities` [epoch, stage] and `quality` [epoch, channel], which is
            the probability that a channel is usable.
        """
        signals = np.asarray(signals)
        shape = len(channels or self.card.channels), self.card.size
        if signals.shape[1:] != shape or not len(signals):
            raise InputError(
                f"The signals are {list(signals.shape)}, and must be [epoch, {listing(shape)}]."
            )
        is_finite = np.isfinite(signals.sum((1, 2), dtype=float))
        if not is_finite.all():
            raise InputError(
                f"Epoch {is_finite.argmin()} holds NaN or infinite samples. Set them to zero, "
                "which marks missing data."
            )
        if self.card.sfreq:
            signals = without_absurd_epochs(signals)
        return self._run_on_pieces(self._split_into_pieces(signals), channels)

    def _split_into_pieces(self, signals: Samples) -> list[Samples]:
        """Split a night along its epochs into pieces that are encoded one at a time."""
        size = self._epochs_per_piece(signals.shape[1])
        return np.split(signals, range(size, len(signals), size))

    def _epochs_per_piece(self, channels: int) -> int:
        """Return how many epochs to encode at once: all, if the model has no separate encoder."""
        if self._encoder is None:
            return sys.maxsize
        return max(1, _SAMPLES_AT_ONCE // (channels * self.card.size))

    def _run_on_pieces(self, pieces: Iterable[Samples], channels: Sequence[str]) -> StagerOutput:
        """Run the model on one night, which is given as consecutive pieces.

        Each piece is encoded by itself, which bounds the memory. The whole model then gets the last
        epoch's signals and the encodings of all earlier epochs, and stages them all.
        """
        feed = {}
        if channels and list(channels) != self.card.channels and not self.card.any_eeg:
            feed[MONTAGE] = describe_montage(channels)
        encodings = []
        for piece in pieces:
            feed[INPUT] = np.ascontiguousarray(piece, np.float32)
            encodings += self._encode(feed)
        if encodings:
            earlier = np.concatenate(encodings)[:-1].ravel()
            feed |= {INPUT: feed[INPUT][-1:], EARLIER_ENCODINGS: earlier}
        if self._has_quality:
            return StagerOutput(*self._session.run([OUTPUT, QUALITY], feed))
        (probabilities,) = self._session.run([OUTPUT], feed)
        quality = self._quality_before_format_3(feed[INPUT], encodings)
        return StagerOutput(np.nan_to_num(probabilities), quality)

    def _encode(self, feed: dict[str, Samples]) -> list[Samples]:
        """Run the ONNX encoder of single epochs on the named inputs in `feed`.

        Return a list with its one output, or an empty list if the model has no separate encoder.
        """
        return self._encoder.run(None, feed) if self._encoder else []

    def _quality_before_format_3(self, signals: Samples, encodings: list[Samples]) -> Samples:
        """Return a quality [epoch, channel] of 1 or about 0, for a file that computes none.

        Such an old ONNX file's encodings end in a flag, which is positive for a usable channel.
        """
        if encodings:
            flags = np.concatenate([part[..., -1] for part in encodings])
            return np.maximum(flags, -MIN_QUALITY * flags)
        is_live = is_not_flat(epoch_peak_to_peak(signals)) if self.card.sfreq else signals.any(-1)
        return is_live.astype(np.float32)

    def pick(self, opened: OpenNight) -> list[Pick]:
        """Choose the channels of an opened recording that the student will read.

        Args:
            opened: The recording, from `open_night`.

        Returns:
            How to read each of those channels, in the student's order.
        """
        wanted = describe_kind(None if self.card.sfreq else self.card.size)
        if opened.kind != wanted:
            raise InputError(
                f"{self.name} reads {wanted}, but {opened.recording.name} holds {opened.kind}."
            )
        return opened.pick(self._requests.for_recording(opened.montage, opened.recording.notes))

    def pick_usable(self, opened: OpenNight) -> list[Pick]:
        """Do the same as `pick`, but let a packaged student pass over an EEG that is unusable.

        These are the channels that `stage` reads. Finding them may take a pass over the signals.
        """
        picks = self.pick(opened)
        if self._requests.is_eeg_unnamed:
            picks, _, _ = self._stage_first_usable_eeg(opened.without_notes())
        return picks

    def stage(
        self,
        recording: PathOrRaw,
        *,
        lights_off: LightsTime = None,
        lights_on: LightsTime = None,
        four_stages: bool = False,
    ) -> Staging:
        """Stage every epoch of a recording, and warn of anything doubtful about it.

        The signals are read in pieces, so memory hardly grows with the length of the recording.

        Args:
            recording: The path of a recording or a feature night, or an `mne.io.Raw`.
            lights_off: The start of the sleep statistics, as seconds from the start or as a clock
                time such as `"23:10"`. By default, it comes from the recording's annotations, or
                else is its start. Epochs outside the lights are staged too.
            lights_on: The end of the sleep statistics, in the same form.
            four_stages: Whether to give wake, light sleep (N1 and N2), deep sleep (N3) and REM.

        Returns:
            The stages, with their probabilities, the signal quality and the sleep statistics.
        """
        staging = self.stage_quietly(recording, lights_off, lights_on, four_stages)
        warn(*self.warnings, *staging.doubts)
        return staging

    def stage_quietly(
        self, recording: PathOrRaw, lights_off: LightsTime, lights_on: LightsTime, four_stages: bool
    ) -> Staging:
        """Do the same as `stage`, with the same arguments, but issue no warnings."""
        opened = open_night(recording, labelled=False)
        in_bed = time_in_bed(opened.recording, opened.epoch_count, lights_off, lights_on)
        picks = self.pick(opened)
        if self._requests.is_eeg_unnamed:
            picks, output, fingerprint_samples = self._stage_first_usable_eeg(opened)
        elif opened.features:
            night = opened.read(picks)
            output = self.stage_loaded_night(opened, picks, night)
            fingerprint_samples = night.signals[..., ::_FINGERPRINT_STRIDE]
        else:
            output, fingerprint_samples = self._read_and_stage(opened, picks)
        probabilities, quality = output
        too_short = length_doubts(self.card, probabilities)
        for doubt in too_short:
            opened.recording.note(doubt)
        if four_stages:
            probabilities = in_four_stages(probabilities)
        staging = Staging(
            stages=most_likely(probabilities),
            probabilities=probabilities,
            channels=tuple(pick.name for pick in picks),
            clock=opened.recording.clock,
            in_bed=in_bed,
            fingerprint=digest(fingerprint_samples.tobytes()),
            quality=quality,
            is_calibrated=self.card.calibrated is not False and not too_short,
        )
        for doubt in staging.doubts_on_statistics():
            opened.recording.note(doubt)
        return replace(staging, doubts=tuple(opened.recording.notes))

    def stage_loaded_night(
        self, opened: OpenNight, picks: Sequence[Pick], night: Night, kept: slice = slice(None)
    ) -> StagerOutput:
        """Stage a night that is already in memory, and add any doubts to the recording's notes.

        Args:
            opened: The recording, from `open_night`.
            picks: The channels, from `pick`.
            night: The signals of those channels.
            kept: The epochs to stage. By default, all are staged.

        Returns:
            The `probabilities` [epoch, stage] and the `quality` [epoch, channel].
        """
        signals = night.signals[kept]
        output = self._run_on_pieces(self._split_into_pieces(signals), night.channels)
        channel_statistics = opened.channel_statistics(picks, replace(night, signals=signals))
        self._note_doubts(opened, picks, channel_statistics, output.quality)
        return output

    def _read_and_stage(
        self, opened: OpenNight, picks: Sequence[Pick]
    ) -> tuple[StagerOutput, Samples]:
        """Stage a recording in pieces, and return the output and a sparse subsample of its signals.

        The subsample is hashed to tell nights apart. Warnings go to `opened.recording.notes`.
        """
        accumulator = StatisticsAccumulator(opened.stored_rates(picks))
        fingerprint_samples = []

        def pieces() -> Iterator[Samples]:
            size = max(self._epochs_per_piece(len(picks)), _MIN_EPOCHS_PER_READ)
            size = min(size, opened.epoch_count)
            for signals, peak_to_peak in opened.read_in_pieces(picks, size, threads=self._threads):
                accumulator.add(signals, peak_to_peak)
                fingerprint_samples.append(signals[..., ::_FINGERPRINT_STRIDE].copy())
                yield from self._split_into_pieces(signals)

        output = self._run_on_pieces(pieces(), [pick.name for pick in picks])
        self._note_doubts(opened, picks, accumulator.result(), output.quality)
        return output, np.concatenate(fingerprint_samples)

    def _stage_first_usable_eeg(
        self, opened: OpenNight
    ) -> tuple[list[Pick], StagerOutput, Samples]:
        """Stage from the first mostly usable EEG channel, or else from the most usable one.

        Return that channel in a list, the model's output, and a subsample that identifies the
        night.
        """
        attempts = []
        for name in eeg_by_preference(opened.montage)[:_MAX_CHANNELS_TRIED]:
            # Each attempt has its own notes, so that only the chosen channel's doubts are kept.
            candidate = opened.without_notes()
            picks = candidate.pick([name])
            output, fingerprint_samples = self._read_and_stage(candidate, picks)
            share_staged = output.probabilities.any(1).mean()
            result = picks, output, fingerprint_samples
            attempts.append((share_staged, candidate.recording.notes, result))
            if share_staged >= _MIN_SHARE_STAGED:
                break
        _, notes, best = max(attempts, key=lambda attempt: attempt[0])
        opened.recording.notes.extend(note for note in notes if note not in opened.recording.notes)
        return best

    def _note_doubts(
        self,
        opened: OpenNight,
        picks: Sequence[Pick],
        channel_statistics: Sequence[ChannelStatistics],
        quality: Samples,
    ) -> None:
        """Warn of channels that are unlike the model's training data, or are often unusable.

        The warnings are appended to `opened.recording.notes`. `quality` is [epoch, channel].
        """
        names = [pick.name for pick in picks]
        doubts = find_doubts(self.card, dict(zip(names, channel_statistics, strict=True)))
        for doubt in doubts + quality_doubts(self.card, names, quality):
            opened.recording.note(doubt)

    def stream(self, rate: float | None = None) -> Stream:
        """Begin a night that is staged while it is recorded. The student must be causal.

        Args:
            rate: The device's sampling rate in Hz. By default, it is the student's 100 Hz.

        Returns:
            A new stream to feed the samples to.
        """
        stream = self.stream_quietly(rate)
        warn(*self.warnings)
        return stream

    def stream_quietly(self, rate: float | None) -> Stream:
        """Do the same as `stream`, with the same argument, but do not issue `warnings`."""
        if not self.card.causal:
            raise InputError(
                f"{self.name} looks ahead, so it cannot stage live. Train with --causal, or use "
                "sleep-edf-live."
            )
        return Stream(self._stage_next_epoch, self.card, rate)

    @cached_property
    def _live_session(self) -> Any:
        """The ONNX Runtime session that stages a stream one epoch at a time."""
        return open_session(self._content, self._threads)

    def _stage_next_epoch(
        self, epoch: Samples, state: Samples | None
    ) -> tuple[StagerOutput, Samples]:
        """Stage one epoch [channel, sample] after `state`, and return the output and next state."""
        signals = without_absurd_epochs(epoch[None]) if self.card.sfreq else epoch[None]
        signals = np.ascontiguousarray(signals)
        feed = {INPUT: signals} if state is None else {INPUT: signals, STATE: state}
        probabilities, state, *quality = self._live_session.run(None, feed)
        if not quality:
            quality.append(self._quality_before_format_3(signals, self._encode({INPUT: signals})))
        return StagerOutput(probabilities, *quality), state


def _check_is_model(model: Path) -> None:
    """Refuse a path that cannot be a model, such as a recording given in the model's place."""
    if model.is_dir() or model.suffix.lower() == ".onnx":
        return
    if not model.exists() or recordings_among([model]):
        raise InputError(
            f"{model} is no model. Name one first: a run folder, an .onnx file, or a student that "
            f"comes with the package, {' or '.join(PACKAGED_STUDENTS)}."
        )


def _add_results_to_card(card: ModelCard, run: Run) -> ModelCard:
    """Return an old ONNX file's metadata, with `failures` and `calibrated` from the run's results.

    Files from before format 3 lack both.
    """
    results = run.results if run.finished else {}
    is_calibrated = results.get("calibrated", bool(results)) and not results.get("reference")
    return replace(card, failures=results.get("failures", []), calibrated=is_calibrated)
