"""Read the signals, classes and subjects of `mne.Epochs`, by the same rules as for nights."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stgraph_kd.errors import InputError, listing, warn
from stgraph_kd.io.cohorts.names import BLANK_CELLS, subject_heading
from stgraph_kd.io.hypnograms.labels import normalise_text
from stgraph_kd.io.positions import align_positions, channel_positions
from stgraph_kd.io.recordings.recording import guess_microvolts
from stgraph_kd.io.recordings.signals import PLAUSIBLE_MICROVOLTS
from stgraph_kd.io.signal_labels import interpret_signals, is_no_eeg

if TYPE_CHECKING:
    from mne import BaseEpochs, Info

_SCALP_TYPES = ("eeg", "csd")
_IMPLANTED_TYPES = ("seeg", "ecog", "dbs")
_TRIALS_FOR_THE_UNIT = 20


class Trials(NamedTuple):
    #: [trial, channel, sample] in microvolts.
    signals: NDArray[np.float64]
    sfreq: float
    channels: list[str]
    #: [channel, 3] in head radii, and zero where unknown.
    pos: NDArray[np.float32]


def read_trials(epochs: BaseEpochs) -> Trials:
    """Read the good EEG channels. Call this first, since it drops rejected trials from `epochs`."""
    from mne import BaseEpochs

    if not isinstance(epochs, BaseEpochs):
        raise InputError(f"Give mne.Epochs, and not {type(epochs).__name__}.")
    picks, pos = _eeg_channels(epochs.info)
    if not len(epochs.drop_bad(verbose="error")):
        causes = dict.fromkeys(cause for causes in epochs.drop_log for cause in causes)
        raise InputError(f"No trial is left: all were dropped, for {listing(causes)}.")
    signals = 1e6 * epochs.get_data(picks=picks, verbose="error")
    channels = [epochs.ch_names[index] for index in picks]
    is_finite = np.isfinite(signals).all((0, 2))
    if not is_finite.all():
        raise InputError(
            f"{listing(np.array(channels)[~is_finite])} hold NaN or infinite samples. Drop those "
            "trials, or mark the channels as bad."
        )
    # Current source density is not a voltage, so its unit cannot be checked.
    if "csd" not in epochs.get_channel_types(picks):
        signals *= _unit_correction_factor(signals)
    return Trials(signals, epochs.info["sfreq"], channels, pos)


def _eeg_channels(info: Info) -> tuple[list[int], NDArray[np.float32]]:
    """Return the indices of the good EEG channels, and their positions."""
    types = info.get_channel_types()
    # Bad channels still help to show which cap this is.
    scalp = [index for index, kind in enumerate(types) if kind in _SCALP_TYPES]
    labels = [info.ch_names[index] for index in scalp]
    parsed = dict(zip(scalp, interpret_signals(labels, [""] * len(labels)), strict=True))
    good = [
        index
        for index, kind in enumerate(types)
        if kind in _SCALP_TYPES + _IMPLANTED_TYPES and info.ch_names[index] not in info["bads"]
    ]
    not_eeg = [i for i in good if i in parsed and is_no_eeg(info.ch_names[i], parsed[i])]
    picks = [index for index in good if index not in not_eeg]
    if not picks:
        raise InputError(f"These epochs have no good EEG channel among {listing(info.ch_names)}.")
    if not_eeg:
        names = listing(info.ch_names[index] for index in not_eeg)
        warn(f"Left out, since they are no EEG by their names: {names}.")
    # The contacts of an implant may be named like scalp electrodes, so their names are not used.
    by_name = channel_positions([parsed[i].name if i in parsed else "" for i in picks])
    digitised = np.nan_to_num([info["chs"][index]["loc"][:3] for index in picks])
    return picks, align_positions(digitised, by_name, np.isin(picks, scalp))


def _unit_correction_factor(signals: NDArray[np.float64]) -> float:
    """Return 1, or the factor for values that MNE was given in another unit than volts."""
    sampled = signals[:: max(1, len(signals) // _TRIALS_FOR_THE_UNIT)]
    spreads = np.ptp(np.percentile(sampled, [5, 95], axis=-1), axis=0)
    if not spreads.any():
        return 1.0
    spread = float(np.median(spreads[spreads > 0]))
    least, most = PLAUSIBLE_MICROVOLTS
    # An average of many trials is far smaller than a night's EEG.
    if least / 10 <= spread <= most:
        return 1.0
    factor = guess_microvolts(spread)
    warn(
        f"These epochs have an amplitude of {spread / 2:.3g} uV, so their unit cannot be the volts "
        f"that MNE expects. They were multiplied by {factor:g}."
    )
    return factor


def read_classes(
    epochs: BaseEpochs, y: ArrayLike | None, classes: Sequence[str] | None
) -> tuple[list[int], list[str]]:
    """Return each trial's class and the name of that class, which is empty if `y` is given."""
    if y is not None:
        if classes is not None:
            raise InputError("Give y or classes, and not both.")
        labels = np.asarray(y)
        if labels.shape not in ((), (len(epochs),)) or labels.dtype.kind not in "biu":
            raise InputError(
                f"y must be {len(epochs)} integers, one for each trial that is left after "
                "rejection."
            )
        return np.broadcast_to(labels.astype(int), len(epochs)).tolist(), [""] * len(epochs)

    events = {code: name for name, code in epochs.event_id.items()}
    codes = epochs.events[:, 2].tolist()
    if classes is None:
        classes = [events[code] for code in sorted(events)]
        numbers = {code: number for number, code in enumerate(sorted(events))}
    else:
        numbers = {code: _class_of_event(events[code], classes) for code in set(codes)}
    return [numbers[code] for code in codes], [classes[numbers[code]] for code in codes]


def _class_of_event(event: str, classes: Sequence[str]) -> int:
    """Return the index of the one class that fits an event, as `left` fits `audio/left` in MNE."""
    tags = set(event.split("/"))
    fitting = [number for number, name in enumerate(classes) if set(name.split("/")) <= tags]
    if len(fitting) != 1:
        raise InputError(
            f"The event {event!r} fits {len(fitting)} of the classes {listing(classes)}, and must "
            "fit one. Select the trials first, as in epochs[classes]."
        )
    return fitting[0]


def read_subjects(epochs: BaseEpochs, subject: str | int | None) -> Sequence[str | None]:
    """Return each trial's person, or None where neither the caller nor the metadata names one."""
    if subject is not None:
        return [str(subject)] * len(epochs)
    rows: list[dict[Any, Any]] = []
    if epochs.metadata is not None:
        rows = epochs.metadata.to_dict("records")
    records = [
        {normalise_text(str(name)): str(value) for name, value in row.items()} for row in rows
    ]
    heading = subject_heading("The metadata", records)
    if heading is None:
        return [None] * len(epochs)
    subjects = [record[heading] for record in records]
    if any(normalise_text(name) in BLANK_CELLS for name in set(subjects)):
        raise InputError(f"The metadata's column {heading} is empty for some trials. Fill it in.")
    return subjects
