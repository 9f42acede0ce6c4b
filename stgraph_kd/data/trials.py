"""The trials of any EEG task as PyG graphs."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch_geometric.data import Data

from stgraph_kd.data.transforms import NearestChannels
from stgraph_kd.errors import InputError, listing, warn
from stgraph_kd.io.epochs import read_classes, read_subjects, read_trials

if TYPE_CHECKING:
    from mne import BaseEpochs

BANDS = ((1, 4), (4, 8), (8, 13), (13, 20), (20, 30), (30, 45))
_MIN_SAMPLES = 16


def epochs_to_graphs(
    epochs: BaseEpochs,
    y: ArrayLike | None = None,
    *,
    features: Literal["bands", "signals"] | Callable[[NDArray[Any]], ArrayLike] = "bands",
    neighbours: int | None = None,
    classes: Sequence[str] | None = None,
    subject: str | int | None = None,
) -> list[Data]:
    """Make a graph of each trial, in which a node is an EEG channel that is not marked bad.

    Channels whose names show the eyes, the heart, a counter or a motion sensor are left out too,
    with a warning. Values that cannot be volts, such as microvolts given to `mne.EpochsArray`, are
    rescaled by a power of 1,000, with a warning. A montage may be in metres, centimetres or
    millimetres, and a warning names any channel whose position is unknown.

    Args:
        epochs: The trials. Rejected ones are dropped from this object, as by `drop_bad`.
        y: A class for each trial, from 0. A negative one is no label, so `y=-1` gives unlabelled
            graphs. By default a trial's class comes from its event.
        features: `"bands"` gives a node the log10 power in six bands from 1 to 45 Hz, and then
            its three coordinates, by which a model can tell the channels apart. `"signals"`
            gives its samples in microvolts. A function gets those as [trial, channel, sample],
            and returns [trial, channel, feature]. Band powers lose the time course, on which
            evoked responses and motor imagery depend.
        neighbours: The number of nearest channels that each channel is joined to, apart from
            itself. By default all channels are joined.
        classes: The names of the events, in the order of their classes. By default they are those
            of `epochs.event_id` in the order of their codes, which may differ between people.
        subject: The person whose trials these are. By default it is read from a column of the
            metadata, such as `subject` or `participant_id`.

    Returns:
        A graph for each trial, with `x` [channel, feature], `edge_index` [2, edge], `y` [1], the
        names of its `channels`, and their `pos` [channel, 3] in head radii, from the montage of
        `epochs` or else from the names. Each also has its `class_name`, which is empty if `y` was
        given, and its `subject` if that is known. Graphs of signals have their `sfreq`.
    """
    trials = read_trials(epochs)
    unplaced = [name for name, xyz in zip(trials.channels, trials.pos, strict=True) if not any(xyz)]
    if unplaced:
        warn(
            f"The position of {listing(unplaced)} is unknown, so any neighbours are arbitrary. "
            "Give the epochs a montage with set_montage, or drop what is no EEG."
        )
    x = torch.from_numpy(_node_features(trials.signals, trials.sfreq, trials.pos, features))
    labels, class_names = read_classes(epochs, y, classes)
    subjects = read_subjects(epochs, subject)
    pos = torch.from_numpy(trials.pos)
    k = len(trials.channels) if neighbours is None else neighbours
    edge_index = NearestChannels(k).edge_mask(pos).nonzero().T.flip(0)
    return [
        # Each graph has tensors of its own, so that a change in place reaches no other.
        Data(
            x=x[trial],
            edge_index=edge_index.clone(),
            y=torch.tensor([labels[trial]]),
            pos=pos.clone(),
            channels=list(trials.channels),
            class_name=class_names[trial],
            subject=subjects[trial],
            sfreq=trials.sfreq if features == "signals" else None,
        )
        for trial in range(len(x))
    ]


def check_signals(data: Data, sfreq: float | None = None) -> None:
    """Refuse graphs whose nodes hold no signals, or signals at another rate than `sfreq`."""
    if data.x is None or data.x.dim() != 2 or data.x.size(1) < _MIN_SAMPLES:
        shape = None if data.x is None else list(data.x.shape)
        raise InputError(
            f"x must be signals [node, sample] of {_MIN_SAMPLES} samples or more, not {shape}. "
            'Give epochs_to_graphs features="signals".'
        )
    if sfreq is not None and "sfreq" in data:
        rates = torch.as_tensor(data.sfreq).flatten()
        wrong_rates = rates[(rates / sfreq - 1).abs() > 1e-3]
        if len(wrong_rates):
            raise InputError(
                f"These signals are sampled at {wrong_rates[0]:g} Hz, and sfreq is {sfreq:g}."
            )


def _node_features(
    signals: NDArray[Any], sfreq: float, pos: NDArray[Any], features: Any
) -> NDArray[np.float32]:
    """Return the checked `features` [trial, channel, feature] of signals in microvolts."""
    if callable(features):
        x = np.asarray(features(signals))
    elif features == "signals":
        x = signals
    elif features == "bands":
        coordinates = np.broadcast_to(pos, (len(signals), *pos.shape))
        x = np.concatenate([_log_band_power(signals, sfreq), coordinates], -1)
    else:
        raise InputError(f"features must be 'bands', 'signals' or a function, not {features!r}.")
    if x.ndim != 3 or x.shape[:2] != signals.shape[:2] or not np.isfinite(x).all():
        raise InputError(
            f"Features must be finite and [{len(signals)} trials, {signals.shape[1]} channels, "
            f"feature]. These are {list(x.shape)}."
        )
    return x.astype(np.float32)


def _log_band_power(signals: NDArray[Any], sfreq: float) -> NDArray[Any]:
    """Return the log10 power [trial, channel, band] in each of `BANDS`, by Welch's method."""
    from scipy.signal import welch

    # Short trials are padded, so that every band has a frequency in it.
    size = round(2 * sfreq)
    hertz, density = welch(signals, sfreq, nperseg=min(size, signals.shape[-1]), nfft=size)
    inside = np.array([(hertz >= low) & (hertz < high) for low, high in BANDS]).T
    return np.log10(density @ inside * hertz[1] + 1e-6)
