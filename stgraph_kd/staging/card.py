"""`ModelCard`, the metadata of an exported ONNX file, and the names of the file's tensors."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

import numpy as np

from stgraph_kd.errors import InputError, as_input_error
from stgraph_kd.io.recordings.recording import Samples
from stgraph_kd.sleep import EPOCH_SECONDS, SFREQ, STAGES

FORMAT = 3
CARD_KEY = "stgraph_kd"
#: The metadata key of the encoder, a second model in Base64 that ends at `ENCODINGS`.
ENCODER_KEY = "stgraph_kd summariser"
INPUT = "signals"
OUTPUT = "probabilities"
#: The probability [epoch, channel] that a channel is usable, and zero where it is flat. Since
#: format 3 the graph has this tensor, but does not list it among its outputs.
QUALITY = "quality"
#: A metadata key that shows, before a file is loaded, that it has the tensor `QUALITY`.
QUALITY_KEY = "stgraph_kd quality"
MONTAGE = "montage"
#: The encodings [epoch, channel, feature]. The last feature is a flag, which is 1 for a usable
#: channel, 0 for a flat one, and -1 for one that fails artefact rejection.
ENCODINGS = "summaries"
#: An optional input with the flattened encodings of the epochs before `INPUT`.
EARLIER_ENCODINGS = "earlier"
STATE = "state"
NEXT_STATE = "next_state"
CHECK_EPOCHS = 3
#: A student needs this many staged epochs to estimate the night's background spectrum.
SETTLING_EPOCHS = 60


@dataclass(frozen=True, kw_only=True)
class ModelCard:
    """Describes an exported student's input, and the data that it was trained on."""

    format: int = FORMAT
    model: str
    channels: list[str]
    #: The channels as training asked for them, which may name a device's own labels.
    requests: list[str]
    #: The sampling rate in Hz. It is None for a model of feature nights.
    sfreq: float | None
    #: The number of samples or features in an epoch.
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
    #: For each channel, each feature's standard deviation. It is empty for a model of signals.
    deviation: list[list[float]]
    #: The probabilities for `reference_input(CHECK_EPOCHS)`, which reveal a damaged file.
    check: list[list[float]]
    #: Whether it reads power against the night's background, and so ignores gain and filters.
    relative: bool = False
    #: For each channel, the training data's `ChannelStatistics.levels`.
    #: It is empty for features and in format 1.
    levels: list[list[float]] = field(default_factory=list)
    #: The number of parameters. It is None in format 1.
    parameters: int | None = None
    #: Whether it gives no stage where any of its channels is unusable.
    needs_all_channels: bool = False
    #: A sentence for each check that it failed on the test subjects.
    failures: list[str] = field(default_factory=list)
    #: Whether its confidence was fitted to a scorer's labels. None before format 3.
    calibrated: bool | None = None
    #: Whether it reads one channel, and was trained so that any EEG derivation can be that one.
    any_eeg: bool = False
    #: For a packaged student, what `stage` says of its training data and its limits.
    about: str = ""

    def row_of(self, channel: str) -> int | None:
        """Return the index in `channels` that a channel is read as, or None if there is none."""
        if self.any_eeg:
            return 0
        return self.channels.index(channel) if channel in self.channels else None

    def as_metadata(self) -> dict[str, str]:
        return {CARD_KEY: json.dumps(asdict(self)), QUALITY_KEY: QUALITY}

    @classmethod
    def from_metadata(cls, name: object, metadata: Mapping[str, str]) -> ModelCard:
        """Read the card from an ONNX file's metadata. `name` names the file in error messages."""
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
        """Return realistic input [epoch, channel, sample or feature] from a formula, not data."""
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
        offsets_hertz, divisor = ([0.0], 2) if self.format == 1 else ([0, 0.7, 1.9], 5)
        tones = np.sin(2 * np.pi * np.add.outer(offsets_hertz, hertz) * seconds).sum(0) / divisor
        wave = tones[5 * rows[..., 0] % len(hertz)]
        wave += np.cos(rows) * sweep.imag
        wave += np.sin(rows) * sweep.real
        return (np.array(self.typical) / 3 * wave).astype(np.float32)
