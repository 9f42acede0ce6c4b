"""An exported student, loaded and checked."""

import base64
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime

from stgraph_kd.errors import InputError, as_input_error, listing, warn
from stgraph_kd.io.channel_choice import available_channels, eeg_by_preference
from stgraph_kd.io.channel_statistics import ChannelStatistics, StatisticsAccumulator
from stgraph_kd.io.channels import expand_channels, split_request
from stgraph_kd.io.montage import Montage, Pick, name_in_own_file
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
from stgraph_kd.staging.doubts import find_doubts, length_doubts, quality_doubts
from stgraph_kd.staging.lights import LightsTime, time_in_bed
from stgraph_kd.staging.result import Staging
from stgraph_kd.staging.stream import Stream

# Some samples of every epoch are enough to tell two nights apart.
_SAMPLING_STRIDE = 499
_SAMPLES_AT_ONCE = 2**20
# Reading costs some Python for each channel, however little of it is read.
_FEWEST_EPOCHS_READ = 16
_MOST_CHANNELS_TRIED = 4
_LEAST_SHARE_STAGED = 0.75
# From the inside out: ValueInfoProto.name, GraphProto.output and ModelProto.graph.
_KEYS_OF_AN_OUTPUT = tuple(field << 3 | 2 for field in (1, 12, 7))


def open_session(model: bytes, threads: int = 0, *, optimised: bool = True) -> Any:
    options = onnxruntime.SessionOptions()
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = threads
    # Threads that spin between nights would take the cores from reading the next.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # A plan of buffers for each length of night would pile up over a folder.
    options.enable_mem_pattern = False
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def with_quality_output(model: bytes) -> bytes:
    """List `QUALITY` among a model's outputs. Protocol buffers merge what is appended to them."""
    message = QUALITY.encode()
    for key in _KEYS_OF_AN_OUTPUT:
        message = bytes([key, len(message)]) + message
    return model + message


class StagerOutput(NamedTuple):
    #: [epoch, stage], all zero where there is no stage.
    probabilities: Samples
    #: [epoch, channel]: the chance that the channel is usable, and zero where it is flat.
    quality: Samples


class Stager:
    """Stages nights with an exported student.

    Args:
        model: A `student.onnx`, the run folder that holds one, or the name of a student that
            comes with the package: `"sleep-edf"` or the causal `"sleep-edf-live"`.
        channels: Where the recordings call a channel otherwise, as `"C3-M2=its label"`. For a
            student trained with channel dropout, any channels. For a packaged student, any one
            EEG channel, which it otherwise picks by itself.
        threads: For the model. By default, all cores.
    """

    def __init__(
        self, model: PathOrName, *, channels: Sequence[str] = (), threads: int = 0
    ) -> None:
        keep_freed_memory()
        self._threads = threads
        model = resolve_model(model)
        _check_exists(model)
        self.path = open_run(model).file("student.onnx") if model.is_dir() else model
        with as_input_error(self.path, "an ONNX model; it is damaged, or something else"):
            content = self.path.read_bytes()
            #: Identifies the model's file.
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
            if ENCODER_KEY in metadata:  # It gets one thread, since others read meanwhile.
                self._encoder = open_session(base64.b64decode(metadata[ENCODER_KEY]), 1)
            answer = self.probabilities(self.card.reference_input(CHECK_EPOCHS))
            if not np.allclose(answer, self.card.check, atol=2e-3):
                raise InputError(
                    f"{self.path} is damaged: it fails its own check. Export it again."
                )
        if model.is_dir() and self.card.calibrated is None:
            self.card = _with_results(self.card, open_run(model))
        self._given = {split_request(request)[0]: request for request in expand_channels(channels)}
        foreign = self._given.keys() - set(self.card.channels)
        if self.card.any_eeg and len(self._given) > 1:
            raise InputError(f"{self.name} reads one EEG channel, and not {listing(self._given)}.")
        if foreign and not (self.card.any_montage or self.card.any_eeg):
            raise InputError(
                f"{self.name} reads {listing(self.card.channels)}, and not {listing(foreign)}. "
                "For a student that takes other channels, train with --channel-dropout 0.5."
            )

    @property
    def name(self) -> str:
        """What the user calls the model."""
        return self.path.parent.name if is_packaged(self.path) else str(self.path)

    @property
    def warnings(self) -> list[str]:
        """What its training found to be wrong with the student."""
        return [f"{self.path} failed a check in training. {each}" for each in self.card.failures]

    def probabilities(self, signals: Samples, channels: Sequence[str] = ()) -> Samples:
        """[epoch, channel, sample] to [epoch, stage], all zero where no channel is usable."""
        return self.run(signals, channels).probabilities

    def run(self, signals: Samples, channels: Sequence[str] = ()) -> StagerOutput:
        """Return the probabilities and each channel's quality, for [epoch, channel, sample].

        The ONNX graph holds the preprocessing and the network: see `exporting.deployed`.
        """
        signals = np.asarray(signals)
        shape = len(channels or self.card.channels), self.card.size
        if signals.shape[1:] != shape or not len(signals):
            raise InputError(
                f"The signals are {list(signals.shape)}, and must be [epoch, {listing(shape)}]."
            )
        if not (is_finite := np.isfinite(signals.sum((1, 2), dtype=float))).all():
            raise InputError(
                f"Epoch {is_finite.argmin()} holds NaN or infinite samples. Set them to zero, "
                "which marks missing data."
            )
        if self.card.sfreq:
            signals = without_absurd_epochs(signals)
        return self._run(self._pieces(signals), channels)

    def _pieces(self, signals: Samples) -> list[Samples]:
        size = self._epochs_at_once(signals.shape[1])
        return np.split(signals, range(size, len(signals), size))

    def _epochs_at_once(self, channels: int) -> int:
        """A file that has no separate encoder needs the whole night at once."""
        if self._encoder is None:
            return sys.maxsize
        return max(1, _SAMPLES_AT_ONCE // (channels * self.card.size))

    def _run(self, pieces: Iterable[Samples], channels: Sequence[str]) -> StagerOutput:
        feed = {}
        if channels and list(channels) != self.card.channels and not self.card.any_eeg:
            feed[MONTAGE] = describe_montage(channels)
        parts = []
        for piece in pieces:
            feed[INPUT] = np.ascontiguousarray(piece, np.float32)
            parts += self._encode(feed)
        if parts:
            earlier = np.concatenate(parts)[:-1].ravel()
            feed |= {INPUT: feed[INPUT][-1:], EARLIER_ENCODINGS: earlier}
        if self._has_quality:
            return StagerOutput(*self._session.run([OUTPUT, QUALITY], feed))
        (probabilities,) = self._session.run([OUTPUT], feed)
        return StagerOutput(np.nan_to_num(probabilities), self._earlier_quality(feed[INPUT], parts))

    def _encode(self, feed: dict[str, Samples]) -> list[Samples]:
        return self._encoder.run(None, feed) if self._encoder else []

    def _earlier_quality(self, signals: Samples, encodings: list[Samples]) -> Samples:
        """Before format 3, a channel was simply used or not."""
        if encodings:
            flags = np.concatenate([part[..., -1] for part in encodings])
            return np.maximum(flags, -MIN_QUALITY * flags)
        is_live = is_not_flat(epoch_peak_to_peak(signals)) if self.card.sfreq else signals.any(-1)
        return is_live.astype(np.float32)

    def _requests(self, montage: Montage, notes: list[str]) -> list[str]:
        card = self.card
        if (card.any_montage or card.any_eeg) and self._given:
            return list(self._given.values())
        if card.any_eeg:
            return eeg_by_preference(montage)[:1]
        wanted = [
            self._given.get(name) or _request_for(name, request, montage)
            for name, request in zip(card.channels, card.requests, strict=True)
        ]
        if not card.any_montage:
            return wanted
        chosen = available_channels(montage, wanted)
        if chosen and (missing := [r for r in wanted if not montage.find(r)]):
            notes.append(
                f"{montage.name} lacks {listing(missing)}; it is staged from {listing(chosen)}."
            )
        return chosen or wanted

    def pick(self, opened: OpenNight) -> list[Pick]:
        """The channels that the student needs."""
        wanted = describe_kind(None if self.card.sfreq else self.card.size)
        if opened.kind != wanted:
            raise InputError(
                f"{self.name} reads {wanted}, but {opened.recording.name} holds {opened.kind}."
            )
        return opened.pick(self._requests(opened.montage, opened.recording.notes))

    def stage(
        self,
        recording: PathOrRaw,
        *,
        lights_off: LightsTime = None,
        lights_on: LightsTime = None,
        four_stages: bool = False,
    ) -> Staging:
        """Stage every epoch of a recording, a feature night or an `mne.io.Raw`.

        The lights bound the sleep statistics only. They are seconds from the start or clock
        times such as `"23:10"`, and by default come from the recording's annotations. With
        `four_stages`, N1 and N2 are light sleep and N3 is deep sleep.
        """
        staging = self.stage_quietly(recording, lights_off, lights_on, four_stages)
        warn(*self.warnings, *staging.doubts)
        return staging

    def stage_quietly(
        self, recording: PathOrRaw, lights_off: LightsTime, lights_on: LightsTime, four_stages: bool
    ) -> Staging:
        """`stage`, without a warning for each doubt."""
        opened = open_night(recording, labelled=False)
        in_bed = time_in_bed(opened.recording, opened.epoch_count, lights_off, lights_on)
        picks = self.pick(opened)
        if self.card.any_eeg and not self._given:
            picks, answer, some_samples = self._answer_from_usable_eeg(opened)
        elif opened.features:
            night = opened.read(picks)
            answer = self.stage_loaded_night(opened, picks, night)
            some_samples = night.signals[..., ::_SAMPLING_STRIDE]
        else:
            answer, some_samples = self._answer_in_pieces(opened, picks)
        probabilities, quality = answer
        for doubt in length_doubts(self.card, probabilities):
            opened.recording.note(doubt)
        if four_stages:
            probabilities = in_four_stages(probabilities)
        staging = Staging(
            stages=most_likely(probabilities),
            probabilities=probabilities,
            channels=tuple(pick.name for pick in picks),
            clock=opened.recording.clock,
            in_bed=in_bed,
            fingerprint=digest(some_samples.tobytes()),
            quality=quality,
            is_calibrated=self.card.calibrated is not False,
        )
        for doubt in staging.doubts_on_statistics():
            opened.recording.note(doubt)
        return replace(staging, doubts=tuple(opened.recording.notes))

    def stage_loaded_night(
        self, opened: OpenNight, picks: Sequence[Pick], night: Night, kept: slice = slice(None)
    ) -> StagerOutput:
        """Stage a night that has been read. Doubts go to the recording's notes."""
        signals = night.signals[kept]
        answer = self._run(self._pieces(signals), night.channels)
        channel_statistics = opened.channel_statistics(picks, replace(night, signals=signals))
        self._doubt(opened, picks, channel_statistics, answer.quality)
        return answer

    def _answer_in_pieces(
        self, opened: OpenNight, picks: Sequence[Pick]
    ) -> tuple[StagerOutput, Samples]:
        accumulator = StatisticsAccumulator(opened.stored_rates(picks))
        some_samples = []

        def pieces() -> Iterator[Samples]:
            size = max(self._epochs_at_once(len(picks)), _FEWEST_EPOCHS_READ)
            size = min(size, opened.epoch_count)
            for signals, peak_to_peak in opened.read_in_pieces(picks, size, threads=self._threads):
                accumulator.add(signals, peak_to_peak)
                some_samples.append(signals[..., ::_SAMPLING_STRIDE].copy())
                yield from self._pieces(signals)

        answer = self._run(pieces(), [pick.name for pick in picks])
        self._doubt(opened, picks, accumulator.result(), answer.quality)
        return answer, np.concatenate(some_samples)

    def _answer_from_usable_eeg(
        self, opened: OpenNight
    ) -> tuple[list[Pick], StagerOutput, Samples]:
        """Pass over a channel that is dead or noisy for most of the night, if another is not."""
        attempts = []
        for name in eeg_by_preference(opened.montage)[:_MOST_CHANNELS_TRIED]:
            own = replace(opened, recording=replace(opened.recording, notes=[]))
            picks = own.pick([name])
            answer, some_samples = self._answer_in_pieces(own, picks)
            share_staged = answer.probabilities.any(1).mean()
            attempts.append((share_staged, own.recording.notes, (picks, answer, some_samples)))
            if share_staged >= _LEAST_SHARE_STAGED:
                break
        _, notes, best = max(attempts, key=lambda attempt: attempt[0])
        opened.recording.notes.extend(each for each in notes if each not in opened.recording.notes)
        return best

    def _doubt(
        self,
        opened: OpenNight,
        picks: Sequence[Pick],
        channel_statistics: Sequence[ChannelStatistics],
        quality: Samples,
    ) -> None:
        names = [pick.name for pick in picks]
        doubts = find_doubts(self.card, dict(zip(names, channel_statistics, strict=True)))
        for doubt in doubts + quality_doubts(self.card, names, quality):
            opened.recording.note(doubt)

    def stream(self, rate: float | None = None) -> Stream:
        """Begin a night that is staged while it is recorded.

        Args:
            rate: The device's samples in a second. By default, the student's own 100.
        """
        stream = self.stream_quietly(rate)
        warn(*self.warnings)
        return stream

    def stream_quietly(self, rate: float | None) -> Stream:
        """`stream`, without the student's `warnings`."""
        if not self.card.causal:
            raise InputError(
                f"{self.name} looks ahead, so it cannot stage live. Train with --causal, or use "
                "sleep-edf-live."
            )
        return Stream(self._resume, self.card, rate)

    @cached_property
    def _live_session(self) -> Any:
        return open_session(self._content, self._threads)

    def _resume(self, epoch: Samples, state: Samples | None) -> tuple[StagerOutput, Samples]:
        signals = without_absurd_epochs(epoch[None]) if self.card.sfreq else epoch[None]
        feed = {INPUT: np.ascontiguousarray(signals)} | ({} if state is None else {STATE: state})
        probabilities, state, *quality = self._live_session.run(None, feed)
        if not quality:
            quality.append(self._earlier_quality(feed[INPUT], self._encode({INPUT: feed[INPUT]})))
        return StagerOutput(probabilities, *quality), state


def _check_exists(model: Path) -> None:
    """The usual mistake is to name recordings where the model belongs."""
    if model.is_dir() or model.suffix.lower() == ".onnx":
        return
    if not model.exists() or recordings_among([model]):
        raise InputError(
            f"{model} is no model. Name one first: a run folder, an .onnx file, or a student that "
            f"comes with the package, {' or '.join(PACKAGED_STUDENTS)}."
        )


def _with_results(card: ModelCard, run: Run) -> ModelCard:
    """Before format 3, a file did not hold its training's verdict. Its run folder does."""
    results = run.results if run.finished else {}
    is_calibrated = results.get("calibrated", bool(results)) and not results.get("reference")
    return replace(card, failures=results.get("failures", []), calibrated=is_calibrated)


def _request_for(name: str, as_in_training: str, montage: Montage) -> str:
    if montage.find(name):
        return name
    return as_in_training if name_in_own_file(name) == name else f"{name}={name_in_own_file(name)}"
