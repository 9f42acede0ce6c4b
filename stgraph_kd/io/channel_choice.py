"""Which channels are read: of a cohort for training, and of a recording for a trained student."""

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
    """The default channels that every night can give, and those that only some can."""
    keys = [replace(montage, name="") for montage in montages]
    distinct = dict(zip(keys, montages, strict=True))
    for montage in distinct.values():
        _check_cap(montage)
    defaults = {key: montage.defaults() for key, montage in distinct.items()}
    votes = Counter(name for key in keys for name in defaults[key])
    shared = []
    left_out = []
    used: set[tuple[int, tuple[tuple[int, int], ...]]] = set()
    for name, _ in votes.most_common():
        picks = [montage.find(name) for montage in distinct.values()]
        terms = {
            (position, pick.terms)
            for position, (montage, pick) in enumerate(zip(distinct.values(), picks, strict=True))
            if pick and all(montage.is_usable(index) for index, _ in pick.terms)
        }
        if len(terms) < len(distinct):
            left_out.append(name)
        elif not terms & used:  # Otherwise it is another name for a channel that is taken.
            used |= terms
            shared.append(name)
    if not shared:
        raise InputError(
            f"No EEG, EOG or chin channel is recognised in every night. {montages[0].name} has "
            f"{listing(montages[0].labels, 24)}. Name the channels with --channels."
        )
    return sorted(shared, key=list(votes).index), left_out


def _check_cap(montage: Montage) -> None:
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
    """The channels to ask of each cohort's nights, and notes on what is left out.

    Args:
        cohorts: The montages of each cohort's nights.
        requests: What the user asked for. By default, all that a cohort's nights share.
        one_montage: All cohorts must give the same channels.
        some: Even a single cohort may lack a few of the requests.
    """
    everyone = [montage for montages in cohorts.values() for montage in montages]
    labels = {label for montage in everyone for label in montage.labels}
    requests = [with_explicit_name(request, labels) for request in expand_channels(requests)]
    chosen = {}
    notes = []
    for name, montages in cohorts.items():
        if not requests:
            chosen[name], left_out = shared_channels(everyone if one_montage else montages)
            if left_out:
                notes.append(
                    f"{name}: left out, since not all nights have them: {listing(left_out)}."
                )
        elif one_montage or (len(cohorts) == 1 and not some):
            chosen[name] = list(requests)
        else:
            # A channel that no cohort has is asked of all, so that it is refused by name.
            nowhere = [r for r in requests if not (some or any(m.find(r) for m in everyone))]
            own = [r for r in requests if r in nowhere or any(m.find(r) for m in montages)]
            chosen[name] = own or list(requests)
    return chosen, notes


def student_channels(requests: Sequence[str], teacher: Sequence[str]) -> tuple[str, ...]:
    """The teacher's channels that the student is asked to read, in the teacher's spelling."""
    # A cap's electrode may be asked for by its number alone.
    spelt = {name.rpartition(":")[2].lower(): name for name in teacher}
    spelt |= {name.lower(): name for name in teacher}
    whole = [parse_channel(request).name for request in requests]
    names = channel_names(
        [w if w.lower() in spelt else r for w, r in zip(whole, requests, strict=True)]
    )
    if missing := [name for name in names if name.lower() not in spelt]:
        raise InputError(
            f"The student's {listing(missing)} is not among the teacher's {listing(teacher)}. "
            "Add it to --channels."
        )
    return tuple(dict.fromkeys(spelt[name.lower()] for name in names))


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
    """For a student of any montage: those wanted that are there, or else the recording's own."""
    found = {request: pick for request in wanted if (pick := montage.find(request))}
    if not any(parse_channel(pick.name).kind == "eeg" for pick in found.values()):
        found |= {name: pick for name in montage.defaults() if (pick := montage.find(name))}
    # Several cohorts may know one signal under several names. Its true name wins.
    true_names_last = sorted(found, key=lambda request: not found[request].substitute)
    by_signal = {found[request].terms: request for request in true_names_last}
    return [request for request in found if request in by_signal.values()]
