"""Choose the channels to read: a cohort's for training, and a recording's for staging."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from stgraph_kd.errors import InputError, listing
from stgraph_kd.io.channels import (
    CAPS,
    channel_names,
    expand_channels,
    parse_channel,
    with_explicit_name,
)
from stgraph_kd.io.montage import Montage
from stgraph_kd.io.signal_labels import UNKNOWN_CAP

# The packaged students learned from frontal waveforms, and from spectra of more posterior ones too.
_PREFERRED_ELECTRODES = (
    "Fpz", "F4", "F3", "C4", "C3", "Fz", "Cz", "AF7", "AF8", "Fp1", "Fp2", "F8", "F7",
)  # fmt: skip


def shared_channels(montages: Sequence[Montage]) -> tuple[list[str], list[str]]:
    """Return the default channels that every night can give, and those that only some can."""
    unnamed = [replace(montage, name="") for montage in montages]
    distinct = dict(zip(unnamed, montages, strict=True))
    for montage in distinct.values():
        _refuse_unknown_cap(montage)
    defaults = {key: montage.defaults() for key, montage in distinct.items()}
    night_counts = Counter(name for key in unnamed for name in defaults[key])
    shared = []
    left_out = []
    used_signals: set[tuple[int, tuple[tuple[int, int], ...]]] = set()
    for name, _ in night_counts.most_common():
        signals = set()
        for position, montage in enumerate(distinct.values()):
            pick = montage.find(name)
            if pick and all(montage.is_usable(index) for index, _ in pick.terms):
                signals.add((position, pick.terms))
        if len(signals) < len(distinct):
            left_out.append(name)
        elif not signals & used_signals:  # Otherwise it is another name for a chosen channel.
            used_signals |= signals
            shared.append(name)
    if not shared:
        raise InputError(
            f"No EEG, EOG or chin channel is recognised in every night. {montages[0].name} has "
            f"{listing(montages[0].labels, 24)}. Name the channels with --channels."
        )
    return sorted(shared, key=list(night_counts).index), left_out


def _refuse_unknown_cap(montage: Montage) -> None:
    labels = [montage.labels[i] for i, cap in montage.cap_electrodes.items() if cap == UNKNOWN_CAP]
    if labels:
        raise InputError(
            f"{montage.name} has numbered electrodes, {listing(labels, 4)}, and they are no whole "
            f"cap that we know ({', '.join(CAPS)}). Where do they lie? Say so for those to use, "
            f"as in --channels 'Cz={labels[-1]}' or, for a part of such a cap, "
            f"'EGI128:E5={labels[-1]}'."
        )


def channels_of_cohorts(
    cohorts: Mapping[str, Sequence[Montage]],
    requests: Sequence[str],
    *,
    one_montage: bool,
    some: bool,
) -> tuple[dict[str, list[str]], list[str]]:
    """Return the channels to ask of each cohort's nights, and notes on what is left out.

    Args:
        cohorts: The montages of each cohort's nights.
        requests: The channels that the user asked for. If empty, all that the nights share.
        one_montage: Whether all cohorts must give the same channels.
        some: Whether a requested channel may be missing from every cohort.
    """
    all_montages = [montage for montages in cohorts.values() for montage in montages]
    labels = {label for montage in all_montages for label in montage.labels}
    requests = [with_explicit_name(request, labels) for request in expand_channels(requests)]
    chosen = {}
    notes = []
    for name, montages in cohorts.items():
        if not requests:
            chosen[name], left_out = shared_channels(all_montages if one_montage else montages)
            if left_out:
                notes.append(
                    f"{name}: left out, since not all nights have them: {listing(left_out)}."
                )
        elif one_montage or (len(cohorts) == 1 and not some):
            chosen[name] = list(requests)
        else:
            # A channel that no cohort has is asked of all, so that it is refused by name.
            missing = [] if some else [r for r in requests if not _any_has_channel(all_montages, r)]
            asked = [r for r in requests if r in missing or _any_has_channel(montages, r)]
            chosen[name] = asked or list(requests)
    return chosen, notes


def _any_has_channel(montages: Sequence[Montage], channel: str) -> bool:
    return any(montage.find(channel) for montage in montages)


def student_channels(requests: Sequence[str], teacher: Sequence[str]) -> tuple[str, ...]:
    """Return the teacher's channels that `requests` names, in the teacher's spelling."""
    # A cap's electrode may be asked for by its number alone.
    spellings = {name.rpartition(":")[2].lower(): name for name in teacher}
    spellings |= {name.lower(): name for name in teacher}
    names: list[str] = []
    for request in requests:
        # A label with an "=" in it may be a channel's whole name.
        whole_name = parse_channel(request).name
        names += channel_names([whole_name if whole_name.lower() in spellings else request])
    missing = [name for name in names if name.lower() not in spellings]
    if missing:
        raise InputError(
            f"The student's {listing(missing)} is not among the teacher's {listing(teacher)}. "
            "Add it to --channels."
        )
    return tuple(dict.fromkeys(spellings[name.lower()] for name in names))


def eeg_by_preference(montage: Montage) -> list[str]:
    """Return a recording's EEG channels, the most fitting for a packaged student first."""
    names = [name for name in montage.defaults() if parse_channel(name).kind == "eeg"]
    if not names:
        raise InputError(
            f"No EEG channel is recognised in {montage.name}, which has "
            f"{listing(montage.labels, 24)}. Name one with --channels."
        )
    ranks = {electrode: rank for rank, electrode in enumerate(_PREFERRED_ELECTRODES)}
    return sorted(names, key=lambda name: ranks.get(parse_channel(name).active, len(ranks)))


def available_channels(montage: Montage, wanted: Sequence[str]) -> list[str]:
    """Return the wanted channels that a recording has, plus its defaults if none of them is EEG."""
    picks = montage.find_available(wanted)
    if not any(parse_channel(pick.name).kind == "eeg" for pick in picks.values()):
        picks |= montage.find_available(montage.defaults())
    # Several cohorts may know one signal under several names. Its true name wins.
    true_names_last = sorted(picks, key=lambda request: not picks[request].substitute)
    by_signal = {picks[request].terms: request for request in true_names_last}
    return [request for request in picks if request in by_signal.values()]
