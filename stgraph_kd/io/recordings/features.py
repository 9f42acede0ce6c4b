"""The reader of feature nights, which are `.npz` files of features that were computed elsewhere."""

from dataclasses import dataclass
from pathlib import Path
from zipfile import ZipFile

import numpy as np

from stgraph_kd.errors import InputError, as_input_error
from stgraph_kd.io.hypnograms.hypnogram import Hypnogram
from stgraph_kd.io.hypnograms.labels import parse_coding
from stgraph_kd.io.limits import check_duration, check_size
from stgraph_kd.io.recordings.recording import Recording, Samples
from stgraph_kd.sleep import EPOCH_SECONDS

_FORMAT = "a feature night, an .npz with features [epoch, channel, feature] and channels"


@dataclass(frozen=True)
class FeatureFile:
    """A feature night's names, labels and shape. `load` reads the features themselves."""

    path: Path
    channels: tuple[str, ...]
    shape: tuple[int, ...]
    labels: tuple[str, ...]
    subject: str
    feature_names: tuple[str, ...]

    def own_hypnogram(self, coding: str | None) -> Hypnogram | None:
        return Hypnogram.from_labels(str(self.path), self.labels, parse_coding(coding))

    def as_recording(self) -> Recording:
        duration = self.shape[0] * EPOCH_SECONDS
        return Recording(str(self.path), [], duration, stage_list=self.own_hypnogram)

    def load(self) -> Samples:
        """Return the features, [epoch, channel, feature]. NaN and infinity are refused."""
        with as_input_error(self.path, _FORMAT), np.load(self.path) as arrays:
            features = np.asarray(arrays["features"], np.float32)
        if not np.isfinite(features).all():
            epoch, channel, _ = np.argwhere(~np.isfinite(features))[0]
            raise InputError(
                f"{self.path} holds NaN or infinite features, first in epoch {epoch} of "
                f"{self.channels[channel]}. Set all features of a missing epoch to zero."
            )
        return features


def open_features(path: Path) -> FeatureFile:
    with as_input_error(path, _FORMAT):
        with ZipFile(path) as archive, archive.open("features.npy") as member:
            check_size(path, 0, sum(info.file_size for info in archive.infolist()) / 4)
            np.lib.format.read_magic(member)
            shape = np.lib.format.read_array_header_1_0(member)[0]
        with np.load(path) as arrays:
            channels, labels, subject, names = (
                tuple(np.ravel(arrays.get(key, [])).astype(str).tolist())
                for key in ("channels", "stages", "subject", "feature_names")
            )
    if len(shape) != 3 or shape[1] != len(channels) or 0 in shape:
        raise InputError(
            f"{path} has features of shape {shape} and {len(channels)} channel names. "
            "Store features as [epoch, channel, feature], with a name for each channel."
        )
    if labels and len(labels) != shape[0]:
        raise InputError(f"{path} has {len(labels)} stages for {shape[0]} epochs. Give one each.")
    check_duration(path, shape[0] * EPOCH_SECONDS)
    return FeatureFile(path, channels, shape, labels, "".join(subject[:1]), names)
