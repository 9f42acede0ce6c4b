"""The trials of any EEG task as PyG graphs."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch_geometric.data import Data

from stgraph_kd.data.transforms import NearestChannels
from stgraph_kd.errors import InputError
from stgraph_kd.io.positions import channel_positions

if TYPE_CHECKING:
    from mne import BaseEpochs, Info

BANDS = ((1, 4), (4, 8), (8, 13), (13, 20), (20, 30), (30, 45))
_HEAD_RADIUS_METRES = 0.095


def epochs_to_graphs(
    epochs: "BaseEpochs",
    y: ArrayLike | None = None,
    *,
    features: Literal["bands", "signals"] | Callable[[NDArray[Any]], ArrayLike] = "bands",
    neighbours: int | None = None,
) -> list[Data]:
    """One graph for each trial, in which a node is an EEG channel that is not marked bad.

    Each has `x`, `edge_index`, `y`, the names of its `channels`, and their `pos` in head radii:
    from the montage of `epochs`, or else from the names. A column `subject` of its metadata
    is kept too.

    Args:
        epochs: The trials.
        y: A class for each trial, from 0. By default, the rank of its event's code among those
            in `epochs.event_id`. A selection of trials may lose a code, so select the graphs.
        features: `"bands"` gives a node the log10 power in six bands from 1 to 45 Hz, and then
            its three coordinates, by which a model can tell the channels apart. `"signals"`
            gives its samples in microvolts. A function gets those as [trial, channel, sample],
            and returns [trial, channel, feature].
        neighbours: Join each channel to itself and this many nearest ones. By default, to all.
    """
    from mne import pick_types

    picks = pick_types(epochs.info, eeg=True, csd=True, seeg=True, ecog=True, dbs=True)
    if not len(picks):
        raise InputError("These epochs have no good EEG channel.")
    # This drops rejected trials, so it comes before their events are read.
    signals = 1e6 * epochs.get_data(picks=picks, verbose="error")
    channels = [epochs.ch_names[index] for index in picks]
    pos = _positions(epochs.info, picks)
    x = _node_features(signals, epochs.info["sfreq"], pos, features)
    labels = _labels(epochs, y)
    k = len(channels) if neighbours is None else neighbours
    edge_index = NearestChannels(k).edge_mask(torch.from_numpy(pos)).nonzero().T.flip(0)
    graphs = [
        Data(x=nodes, edge_index=edge_index, y=label, pos=torch.from_numpy(pos), channels=channels)
        for nodes, label in zip(torch.from_numpy(x), torch.from_numpy(labels).split(1), strict=True)
    ]
    if epochs.metadata is not None and "subject" in epochs.metadata:
        for graph, subject in zip(graphs, epochs.metadata["subject"], strict=True):
            graph.subject = str(subject)
    return graphs


def _positions(info: "Info", picks: NDArray[Any]) -> NDArray[np.float32]:
    digitised = np.nan_to_num([info["chs"][index]["loc"][:3] for index in picks])
    if digitised.any(1).all():
        return (digitised / _HEAD_RADIUS_METRES).astype(np.float32)
    return channel_positions([info.ch_names[index] for index in picks])


def _node_features(
    signals: NDArray[Any], sfreq: float, pos: NDArray[Any], features: Any
) -> NDArray[np.float32]:
    if callable(features):
        x = np.asarray(features(signals))
    elif features == "signals":
        x = signals
    elif features == "bands":
        places = np.broadcast_to(pos, (len(signals), *pos.shape))
        x = np.concatenate([_log_band_power(signals, sfreq), places], -1)
    else:
        raise InputError(f"features must be 'bands', 'signals' or a function, not {features!r}.")
    if x.ndim != 3 or x.shape[:2] != signals.shape[:2] or not np.isfinite(x).all():
        raise InputError(
            f"Features must be finite and [{len(signals)} trials, {signals.shape[1]} channels, "
            f"feature]. These are {list(x.shape)}."
        )
    return x.astype(np.float32)


def _log_band_power(signals: NDArray[Any], sfreq: float) -> NDArray[Any]:
    from scipy.signal import welch

    # Short trials are padded, so that every band has a frequency in it.
    size = round(2 * sfreq)
    hertz, density = welch(signals, sfreq, nperseg=min(size, signals.shape[-1]), nfft=size)
    inside = np.array([(hertz >= low) & (hertz < high) for low, high in BANDS]).T
    return np.log10(density @ inside * hertz[1] + 1e-6)


def _labels(epochs: "BaseEpochs", y: ArrayLike | None) -> NDArray[np.int64]:
    if y is None:
        return np.searchsorted(np.unique(list(epochs.event_id.values())), epochs.events[:, 2])
    labels = np.asarray(y)
    if labels.shape != (len(epochs),) or labels.dtype.kind not in "biu":
        raise InputError(
            f"y must be {len(epochs)} integers, one for each trial that is left after rejection."
        )
    return labels.astype(np.int64)
