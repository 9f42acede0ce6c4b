"""An exported student, loaded and checked."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from stgraph_kd.errors import InputError, listing, reading, warn
from stgraph_kd.io.channel_choice import channels_at_hand
from stgraph_kd.io.channels import expand_channels, split_request
from stgraph_kd.io.montage import Montage
from stgraph_kd.io.night import Night, OpenNight, describe_kind, open_night
from stgraph_kd.io.positions import describe_montage
from stgraph_kd.io.recordings.formats import PathOrName, Readable
from stgraph_kd.io.recordings.recording import Samples
from stgraph_kd.ownership import digest
from stgraph_kd.runs import open_run
from stgraph_kd.sleep import SFREQ, STAGE_NAMES, most_likely
from stgraph_kd.staging.card import CHECK_EPOCHS, INPUT, MONTAGE, OUTPUT, STATE, Card
from stgraph_kd.staging.lights import Moment, time_in_bed
from stgraph_kd.staging.result import Staging

# How far from the training data a night may lie unremarked: as a factor, and in deviations.
_AMPLITUDE_FACTOR = 4.0
_DEVIATIONS = 3.0
# Some samples of every epoch are enough to tell two nights apart.
_SAMPLING_STRIDE = 499


def open_session(model: bytes, threads: int = 0) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = threads
    # Threads that spin between nights would take the cores from reading the next.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # A plan of buffers for each length of night would pile up over a folder.
    options.enable_mem_pattern = False
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


class Stager:
    """Stages nights with an exported student.

    Args:
        model: A `student.onnx`, or the run folder that holds one.
        channels: Where the recordings call a channel otherwise, as `"C3-M2=its label"`. For a
            student trained with channel dropout, any channels.
        threads: For the model. By default, all cores.
    """

    def __init__(
        self, model: PathOrName, *, channels: Sequence[str] = (), threads: int = 0
    ) -> None:
        self.path = open_run(model).file("student.onnx") if Path(model).is_dir() else Path(model)
        with reading(self.path, "an ONNX model; it is damaged, or something else"):
            self._session = open_session(self.path.read_bytes(), threads)
            self.card = Card.from_metadata(
                self.path, self._session.get_modelmeta().custom_metadata_map
            )
            answer = self.probabilities(self.card.reference_input(CHECK_EPOCHS))
            if not np.allclose(answer, self.card.check, atol=2e-3):
                raise InputError(
                    f"{self.path} is damaged: it fails its own check. Export it again."
                )
        self._given = {split_request(request)[0]: request for request in expand_channels(channels)}
        if not self.card.any_montage and (foreign := self._given.keys() - set(self.card.channels)):
            raise InputError(
                f"{self.path} reads {listing(self.card.channels)}, and not {listing(foreign)}. "
                "For a student that takes other channels, train with --channel-dropout 0.5."
            )

    def probabilities(self, signals: Samples, channels: Sequence[str] = ()) -> Samples:
        """[epoch, channel, sample] to [epoch, stage], all zero where every channel is flat.

        The ONNX graph holds the preprocessing and the network: see `exporting.onnx_file.Deployed`.
        """
        feed = {INPUT: np.ascontiguousarray(signals, np.float32)}
        if channels and list(channels) != self.card.channels:
            feed[MONTAGE] = describe_montage(channels)
        return self._session.run([OUTPUT], feed)[0]

    def _requests(self, montage: Montage, notes: list[str]) -> list[str]:
        card = self.card
        if card.any_montage and self._given:
            return list(self._given.values())
        wanted = [
            self._given.get(name) or (name if montage.find(name) else request)
            for name, request in zip(card.channels, card.requests, strict=True)
        ]
        if not card.any_montage:
            return wanted
        chosen = channels_at_hand(montage, wanted)
        if chosen and (missing := [r for r in wanted if not montage.find(r)]):
            notes.append(
                f"{montage.name} lacks {listing(missing)}; it is staged from {listing(chosen)}."
            )
        return chosen or wanted

    def _doubt(self, night: Night) -> list[str]:
        doubts = []
        for column, name in enumerate(night.channels):
            if name not in self.card.channels:
                continue
            row = self.card.channels.index(name)
            typical = np.array(self.card.typical[row])
            if night.sfreq is None:
                level = np.median(night.signals[:, column], 0)
                shift = np.mean(np.abs(level - typical) / self.card.deviation[row])
                if shift > _DEVIATIONS:
                    doubts.append(
                        f"the features of {name} lie {shift:.0f} deviations from the training data."
                    )
                continue
            factor = night.amplitudes[column] / typical[0]
            if not factor and self.card.masks_channels:
                doubts.append(f"{name} is dead, and is left out.")
            elif not factor:
                doubts.append(f"{name} is dead, and misleads this kind of model.")
            elif not 1 / _AMPLITUDE_FACTOR <= factor <= _AMPLITUDE_FACTOR:
                doubts.append(
                    f"the amplitude of {name} is {factor:.2g} times that in the training data, so "
                    "the stages are doubtful. Check its unit and gain."
                )
        return doubts

    def read(self, opened: OpenNight) -> Night:
        """The channels that the student needs. Doubts go to the recording's notes."""
        wanted = describe_kind(None if self.card.sfreq else self.card.size)
        if opened.kind != wanted:
            raise InputError(
                f"{self.path} reads {wanted}, but {opened.recording.name} holds {opened.kind}."
            )
        picks = opened.pick(self._requests(opened.montage, opened.recording.notes))
        night = opened.read(picks, self.card.sfreq or SFREQ)
        for doubt in self._doubt(night):
            opened.recording.note(doubt)
        return night

    def stage(
        self, recording: Readable, *, lights_off: Moment = None, lights_on: Moment = None
    ) -> Staging:
        """Stage every epoch of a recording, a feature night or an `mne.io.Raw`.

        The lights bound the sleep statistics only. They are seconds from the start or clock
        times such as `"23:10"`, and by default come from the recording's annotations.
        """
        opened = open_night(recording, labelled=False)
        in_bed = time_in_bed(opened.recording, opened.epoch_count, lights_off, lights_on)
        night = self.read(opened)
        probabilities = self.probabilities(night.signals, night.channels)
        warn(*opened.recording.notes)
        return Staging(
            stages=most_likely(probabilities),
            probabilities=probabilities,
            channels=night.channels,
            clock=night.clock,
            in_bed=in_bed,
            doubts=tuple(opened.recording.notes),
            fingerprint=digest(night.signals[..., ::_SAMPLING_STRIDE].tobytes()),
        )

    def stream(self) -> "Stream":
        """Begin a night that comes an epoch at a time."""
        if not self.card.causal:
            raise InputError(
                f"{self.path} looks ahead, so it cannot stage live. Train with --causal."
            )
        return Stream(self._session, (len(self.card.channels), self.card.size))


class Stream:
    """Live staging in constant memory. It gives what staging the whole night gives."""

    def __init__(self, session: Any, shape: tuple[int, int]) -> None:
        self._session = session
        self._shape = shape
        self._state: dict[str, Samples] = {}

    def push(self, epoch: Samples) -> tuple[str, Samples]:
        """The stage and probabilities of [channel, sample], in microvolts at the model's rate."""
        signals = np.asarray(epoch, np.float32)
        if signals.shape != self._shape:
            raise InputError(f"An epoch must have the shape {self._shape}, not {signals.shape}.")
        if not np.isfinite(signals).all():
            raise InputError(
                "The epoch holds NaN or infinite values. Give zeros for a lost channel."
            )
        probabilities, self._state[STATE] = self._session.run(
            None, {INPUT: signals[None], **self._state}
        )
        return STAGE_NAMES[int(most_likely(probabilities[0]))], probabilities[0]
