"""A montage as numbers: which channel, of what kind, and where its electrodes lie."""

import zlib
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stgraph_kd.io.channels import CAPS, CHANNEL_KINDS, parse_channel

IDENTITY_COLUMN = 0
KIND_COLUMN = 1
ACTIVE_COLUMNS = slice(2, 5)
REFERENCE = slice(5, 8)
MONTAGE_COLUMNS = 8

# Right, front, up, on a head of radius 1. An unknown electrode lies at the origin.
_FACE = {
    "E1": (-0.55, 0.85, -0.45),
    "E2": (0.55, 0.85, -0.35),
    "EOG": (0.0, 1.0, -0.4),
    "Chin": (0.0, 0.85, -1.2),
}


_HEAD_RADIUS_METRES = 0.095
_FEWEST_TO_ALIGN = 4
# In head radii. Electrodes that lie further from their names' places are not what they are called.
_MOST_MISFIT = 0.3


@cache
def _standard_head() -> tuple[Any, NDArray[np.float64]]:
    """MNE's montage of the 10-05 system, and the point that is our origin."""
    from mne.channels import make_standard_montage

    montage = make_standard_montage("colin27_1005")
    scalp = montage.get_positions()["ch_pos"]
    return montage, np.mean([scalp[name] for name in ("Fpz", "Oz", "T7", "T8")], axis=0)


@cache
def _electrodes() -> dict[str, NDArray[np.float64]]:
    montage, centre = _standard_head()
    places = {name: xyz - centre for name, xyz in montage.get_positions()["ch_pos"].items()}
    places = {name: xyz / np.linalg.norm(xyz) for name, xyz in places.items()}
    return places | {name: np.array(xyz) for name, xyz in _FACE.items()}


@cache
def _cap_electrodes(cap: str) -> dict[str, NDArray[np.float64]]:
    from mne.channels import make_standard_montage

    scalp = make_standard_montage(CAPS[cap]).get_positions()["ch_pos"]
    if "Cz" in scalp:  # EGI's reference may also be numbered, after the last electrode.
        scalp[f"E{len(scalp)}"] = scalp["Cz"]
    points = np.array(list(scalp.values()))
    # The centre of the sphere that fits them best.
    centre = np.linalg.lstsq(np.c_[2 * points, np.ones(len(points))], (points**2).sum(1))[0][:3]
    return {f"{cap}:{n}": (xyz - centre) / np.linalg.norm(xyz - centre) for n, xyz in scalp.items()}


def describe_montage(names: Sequence[str]) -> NDArray[np.float32]:
    """One row a channel: identity, kind, and the positions of both electrodes."""
    rows = np.zeros((len(names), MONTAGE_COLUMNS), np.float32)
    places = _electrodes()
    for cap in CAPS.keys() & {name.partition(":")[0] for name in names}:
        places = places | _cap_electrodes(cap)
    for row, channel in zip(rows, map(parse_channel, names), strict=True):
        stand_in = places.get({"eog": "EOG", "emg": "Chin"}.get(channel.kind, ""), 0.0)
        # 24 bits are what float32 holds exactly.
        row[IDENTITY_COLUMN] = zlib.crc32(channel.name.encode()) % 2**24
        row[KIND_COLUMN] = CHANNEL_KINDS.index(channel.kind)
        row[ACTIVE_COLUMNS] = places.get(channel.active, stand_in)
        row[REFERENCE] = places.get(channel.reference, 0.0)
    return rows


def channel_positions(names: Sequence[str]) -> NDArray[np.float32]:
    """[channel, 3] in head radii: the electrode, or the midpoint of a bipolar pair.

    Args:
        names: Channels in any usual spelling. One of unknown place lies at the origin.
    """
    rows = describe_montage(names)
    bipolar = [
        bool(row[REFERENCE].any()) and parse_channel(name).reference not in ("M1", "M2")
        for row, name in zip(rows, names, strict=True)
    ]
    midpoints = (rows[:, ACTIVE_COLUMNS] + rows[:, REFERENCE]) / 2
    return np.where(np.array(bipolar)[:, None], midpoints, rows[:, ACTIVE_COLUMNS])


def align_positions(
    digitised: NDArray[np.float64], by_name: NDArray[np.float32], on_scalp: NDArray[np.bool_]
) -> NDArray[np.float32]:
    """Bring a montage's positions [channel, 3] into the frame of `channel_positions`.

    Args:
        digitised: In MNE's head frame, in metres, centimetres or millimetres. Zero where unknown.
        by_name: The places that the names give, which stand in for the unknown ones.
        on_scalp: [channel], false for an implanted electrode, which keeps its depth.
    """
    from mne.channels import compute_native_head_t
    from mne.transforms import apply_trans, invert_transform

    known = np.asarray(digitised.any(1))
    if not known.any():
        return by_name
    radius = np.median(np.linalg.norm(digitised[known], axis=1))
    unit = min((1, 0.01, 0.001), key=lambda unit: abs(np.log(unit * radius / _HEAD_RADIUS_METRES)))
    montage, centre = _standard_head()
    from_head = invert_transform(compute_native_head_t(montage))
    places = (apply_trans(from_head, unit * digitised) - centre) / _HEAD_RADIUS_METRES
    anchors = known & by_name.any(1)
    if anchors.sum() >= _FEWEST_TO_ALIGN:
        fitted = _fit_to(places, anchors, by_name[anchors])
        if np.linalg.norm(fitted - by_name, axis=1)[anchors].mean() < _MOST_MISFIT:
            places = fitted
    places[on_scalp] /= np.linalg.norm(places[on_scalp], axis=1, keepdims=True)
    return np.where(known[:, None], places, by_name).astype(np.float32)


def _fit_to(
    places: NDArray[np.float64], anchors: NDArray[np.bool_], targets: NDArray[np.float32]
) -> NDArray[np.float64]:
    """Shift, turn and scale all places, so that the anchors among them lie near their targets."""
    from scipy.spatial.transform import Rotation

    places = places - places[anchors].mean(0)
    centred = targets - targets.mean(0)
    rotation = Rotation.align_vectors(centred, places[anchors])[0]
    scale = np.linalg.norm(centred) / np.linalg.norm(places[anchors])
    return scale * rotation.apply(places) + targets.mean(0)


def channel_distances(names: Sequence[str]) -> NDArray[np.float32]:
    """[channel, channel] in head radii, as the `cost` of the spatial loss.

    Args:
        names: Channels in any usual spelling. One of unknown place is equally far from all.
    """
    positions = channel_positions(names)
    distances = np.linalg.norm(positions[:, None] - positions, axis=-1)
    known = np.linalg.norm(positions, axis=1) > 0
    distances = np.where(known[:, None] & known, distances, 1.0).astype(np.float32)
    np.fill_diagonal(distances, 0)
    return distances
