"""What an exported model says of itself, in its ONNX metadata."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

import numpy as np

from stgraph_kd.errors import InputError, as_input_error
from stgraph_kd.io.recordings.recording import Samples
from stgraph_kd.sleep import EPOCH_SECONDS, SFREQ, STAGES

FORMAT = 3
CARD_KEY = "stgraph_kd"
#: Of a second model in the metadata, in Base64: the first half of this one, up to `ENCODINGS`.
ENCODER_KEY = "stgraph_kd summariser"
INPUT = "signals"
OUTPUT = "probabilities"
#: [epoch, channel]: the chance that a channel is usable, and zero where it is flat. Since format 3
#: the graph has this tensor, but does not list it among its outputs.
QUALITY = "quality"
#: A key of the metadata, by which a file that has `QUALITY` is known before it is loaded.
QUALITY_KEY = "stgraph_kd quality"
MONTAGE = "montage"
#: [epoch, channel, feature]. The last is 1 where usable, 0 where flat, and -1 where not EEG.
ENCODINGS = "summaries"
#: The encodings, flattened, of epochs that came before the signals.
EARLIER_ENCODINGS = "earlier"
STATE = "state"
NEXT_STATE = "next_state"
CHECK_EPOCHS = 3
#: A student has found the background once it has staged this many epochs.
SETTLING_EPOCHS = 60


@dataclass(frozen=True, kw_only=True)
class ModelCard:
    format: int = FORMAT
    model: str
    channels: list[str]
    #: The channels as training asked for them, which may name a device's own labels.
    requests: list[str]
    #: None for a model of feature nights.
    sfreq: float | None
    #: Samples or features in an epoch.
    size: int
    stages: tuple[str, ...] = STAGES
    epoch_seconds: int = EPOCH_SECONDS
    causal: bool
    #: Whether it leaves a flat channel out, where other models read it as zeros.
    masks_channels: bool
    #: Whether it was trained to take other montages.
    any_montage: bool
    #: For each channel, the typical peak-to-peak microvolts of an epoch, or each feature's mean.
    typical: list[list[float]]
    #: For each channel, each feature's deviation. Empty for signals.
    deviation: list[list[float]]
    #: Its probabilities for `reference_input(CHECK_EPOCHS)`, by which damage shows.
    check: list[list[float]]
    #: Whether it reads power against the night's background, and so ignores gain and filters.
    relative: bool = False
    #: For each channel, the training data's `ChannelStatistics.levels`.
    #: It is empty for features and in format 1.
    levels: list[list[float]] = field(default_factory=list)
    #: None in format 1.
    parameters: int | None = None
    #: Whether it gives no stage where any of its channels is unusable.
    needs_all_channels: bool = False
    #: What its test showed to be wrong with it.
    failures: list[str] = field(default_factory=list)
    #: Whether its confidence was fitted to a scorer's labels. None before format 3.
    calibrated: bool | None = None
    #: Whether it reads one channel, and was trained so that any EEG derivation can be that one.
    any_eeg: bool = False
    #: For a packaged student, what `stage` says of its training data and its limits.
    about: str = ""

    def row_of(self, channel: str) -> int | None:
        """Return the place of the training channel that this one is read as, if there is one."""
        if self.any_eeg:
            return 0
        return self.channels.index(channel) if channel in self.channels else None

    def as_metadata(self) -> dict[str, str]:
        return {CARD_KEY: json.dumps(asdict(self)), QUALITY_KEY: QUALITY}

    @classmethod
    def from_metadata(cls, name: object, metadata: Mapping[str, str]) -> ModelCard:
        if CARD_KEY not in metadata:
            raise InputError(f"{name} is an ONNX model, but not one that stgraph_kd exported.")
        with as_input_error(name, "an exported student"):
            content = json.loads(metadata[CARD_KEY])
            if content["format"] > FORMAT:
                raise InputError(
                    f"{name} has format {content['format']}, and this version of stgraph_kd reads "
                    f"up to {FORMAT}. Upgrade stgraph_kd."
                )
            return cls(**content)

    def reference_input(self, epochs: int) -> Samples:
        """Made-up input of a realistic size. It comes from a formula, and from nobody's sleep."""
        rows = np.arange(epochs * len(self.channels)).reshape(epochs, -1, 1)
        steps = np.arange(self.size)
        if self.sfreq is None:
            wave = np.sin(1.7 * rows + 2.3 * steps)
            return (np.array(self.typical) + np.array(self.deviation) * wave).astype(np.float32)
        seconds = steps / SFREQ
        # A sweep has power in every band, and a tone makes the epochs differ.
        sweep = np.exp(1j * np.pi * 11 * (seconds % 4) ** 2) / (1 + 2 * (seconds % 4))
        hertz = np.arange(1, 14)[:, None]
        # One strong tone would be taken for hum.
        steps_up, weakening = ([0.0], 2) if self.format == 1 else ([0, 0.7, 1.9], 5)
        tones = np.sin(2 * np.pi * np.add.outer(steps_up, hertz) * seconds).sum(0) / weakening
        wave = tones[5 * rows[..., 0] % len(hertz)]
        wave += np.cos(rows) * sweep.imag
        wave += np.sin(rows) * sweep.real
        return (np.array(self.typical) / 3 * wave).astype(np.float32)
