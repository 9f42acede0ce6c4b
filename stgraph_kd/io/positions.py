"""A montage as numbers: which channel, of what kind, and where its electrodes lie."""

import zlib
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from stgraph_kd.io.channels import CAPS, KINDS, parse_channel

IDENTITY = 0
KIND = 1
ACTIVE = slice(2, 5)
REFERENCE = slice(5, 8)
MONTAGE_COLUMNS = 8

# Right, front, up, on a head of radius 1. An unknown electrode lies at the origin.
_FACE = {
    "E1": (-0.55, 0.85, -0.45),
    "E2": (0.55, 0.85, -0.35),
    "EOG": (0.0, 1.0, -0.4),
    "Chin": (0.0, 0.85, -1.2),
}


@cache
def _electrodes() -> dict[str, NDArray[np.float64]]:
    from mne.channels import make_standard_montage

    scalp = make_standard_montage("colin27_1005").get_positions()["ch_pos"]
    centre = np.mean([scalp[name] for name in ("Fpz", "Oz", "T7", "T8")], axis=0)
    places = {name: xyz - centre for name, xyz in scalp.items()}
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
        row[IDENTITY] = zlib.crc32(channel.name.encode()) % 2**24
        row[KIND] = KINDS.index(channel.kind)
        row[ACTIVE] = places.get(channel.active, stand_in)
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
    midpoints = (rows[:, ACTIVE] + rows[:, REFERENCE]) / 2
    return np.where(np.array(bipolar)[:, None], midpoints, rows[:, ACTIVE])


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
