"""Describe channels by numbers: their identity, their kind and their electrodes' positions."""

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
REFERENCE_COLUMNS = slice(5, 8)
MONTAGE_COLUMNS = 8

# The axes point right, forwards and up, on a head of radius 1. Unknown electrodes lie at 0.
_FACE_POSITIONS = {
    "E1": (-0.55, 0.85, -0.45),
    "E2": (0.55, 0.85, -0.35),
    "EOG": (0.0, 1.0, -0.4),
    "Chin": (0.0, 0.85, -1.2),
}


_HEAD_RADIUS_METRES = 0.095
_FEWEST_TO_ALIGN = 4
# In head radii. Electrodes that lie further from their standard positions are taken to be misnamed.
_MOST_MEAN_ERROR = 0.3


@cache
def _standard_head() -> tuple[Any, NDArray[np.float64]]:
    """Return MNE's montage of the 10-05 system, and the centre of the head, which is our origin."""
    from mne.channels import make_standard_montage

    montage = make_standard_montage("colin27_1005")
    scalp = montage.get_positions()["ch_pos"]
    return montage, np.mean([scalp[name] for name in ("Fpz", "Oz", "T7", "T8")], axis=0)


@cache
def _standard_positions() -> dict[str, NDArray[np.float64]]:
    """Return each 10-05 electrode's position on the unit sphere, and those of the face."""
    montage, centre = _standard_head()
    positions = {name: xyz - centre for name, xyz in montage.get_positions()["ch_pos"].items()}
    positions = {name: xyz / np.linalg.norm(xyz) for name, xyz in positions.items()}
    return positions | {name: np.array(xyz) for name, xyz in _FACE_POSITIONS.items()}


@cache
def _cap_positions(cap: str) -> dict[str, NDArray[np.float64]]:
    """Return the positions of a cap's electrodes on the unit sphere, by names like `EGI128:E36`."""
    from mne.channels import make_standard_montage

    scalp = make_standard_montage(CAPS[cap]).get_positions()["ch_pos"]
    if "Cz" in scalp:  # EGI's reference may also be numbered, after the last electrode.
        scalp[f"E{len(scalp)}"] = scalp["Cz"]
    points = np.array(list(scalp.values()))
    # The centre of the sphere that fits them best.
    design = np.c_[2 * points, np.ones(len(points))]
    centre = np.linalg.lstsq(design, (points**2).sum(1))[0][:3]
    return {f"{cap}:{n}": (xyz - centre) / np.linalg.norm(xyz - centre) for n, xyz in scalp.items()}


def describe_montage(names: Sequence[str]) -> NDArray[np.float32]:
    """Describe channels by the numbers that an exported model takes as its input `montage`.

    Args:
        names: Channels in any usual spelling.

    Returns:
        An array `[channel, 8]`. Column 0 is a hash of the channel's standard name. Column 1 is its
        kind, from 0 to 3 for EEG, EOG, EMG and other. Columns 2 to 4 hold the position of the
        active electrode and 5 to 7 that of the reference, in the frame of `channel_positions`. An
        unknown position is zero.
    """
    rows = np.zeros((len(names), MONTAGE_COLUMNS), np.float32)
    positions = _standard_positions()
    for cap in CAPS.keys() & {name.partition(":")[0] for name in names}:
        positions = positions | _cap_positions(cap)
    for row, channel in zip(rows, map(parse_channel, names), strict=True):
        stand_in = positions.get({"eog": "EOG", "emg": "Chin"}.get(channel.kind, ""), 0.0)
        # 24 bits are what float32 holds exactly.
        row[IDENTITY_COLUMN] = zlib.crc32(channel.name.encode()) % 2**24
        row[KIND_COLUMN] = CHANNEL_KINDS.index(channel.kind)
        row[ACTIVE_COLUMNS] = positions.get(channel.active, stand_in)
        row[REFERENCE_COLUMNS] = positions.get(channel.reference, 0.0)
    return rows


def channel_positions(names: Sequence[str]) -> NDArray[np.float32]:
    """Return the standard position of each channel on the head.

    A channel that is referenced to a mastoid, or to no known electrode, lies at its active
    electrode. A bipolar channel lies midway between its two electrodes. Scalp positions are MNE's
    for the 10-05 system and for EGI and BioSemi caps, projected onto the unit sphere.

    Args:
        names: Channels in any usual spelling, such as `"EEG C3-A2"` or `"EGI128:E36"`.

    Returns:
        An array `[channel, 3]` in head radii, whose axes point right, forwards and up. A channel
        whose position is unknown lies at the origin.
    """
    rows = describe_montage(names)
    bipolar = [
        bool(row[REFERENCE_COLUMNS].any()) and parse_channel(name).reference not in ("M1", "M2")
        for row, name in zip(rows, names, strict=True)
    ]
    midpoints = (rows[:, ACTIVE_COLUMNS] + rows[:, REFERENCE_COLUMNS]) / 2
    return np.where(np.array(bipolar)[:, None], midpoints, rows[:, ACTIVE_COLUMNS])


def align_positions(
    digitised: NDArray[np.float64], by_name: NDArray[np.float32], on_scalp: NDArray[np.bool_]
) -> NDArray[np.float32]:
    """Return digitised positions [channel, 3] in the frame of `channel_positions`.

    Args:
        digitised: Positions in MNE's head frame, in m, cm or mm, and zero where unknown.
        by_name: The standard positions of the channels' names, which stand in for unknown ones.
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
    positions = (apply_trans(from_head, unit * digitised) - centre) / _HEAD_RADIUS_METRES
    anchors = known & by_name.any(1)
    if anchors.sum() >= _FEWEST_TO_ALIGN:
        fitted = _procrustes_fit(positions, anchors, by_name[anchors])
        if np.linalg.norm(fitted - by_name, axis=1)[anchors].mean() < _MOST_MEAN_ERROR:
            positions = fitted
    positions[on_scalp] /= np.linalg.norm(positions[on_scalp], axis=1, keepdims=True)
    return np.where(known[:, None], positions, by_name).astype(np.float32)


def _procrustes_fit(
    positions: NDArray[np.float64], anchors: NDArray[np.bool_], targets: NDArray[np.float32]
) -> NDArray[np.float64]:
    """Return all positions shifted, rotated and scaled so that the anchors fit their targets."""
    from scipy.spatial.transform import Rotation

    positions = positions - positions[anchors].mean(0)
    centred = targets - targets.mean(0)
    rotation = Rotation.align_vectors(centred, positions[anchors])[0]
    scale = np.linalg.norm(centred) / np.linalg.norm(positions[anchors])
    return scale * rotation.apply(positions) + targets.mean(0)


def channel_distances(names: Sequence[str]) -> NDArray[np.float32]:
    r"""Return the distances between channels, which `mmd` and `wasserstein` take as their `cost`.

    .. math::
        d_{ij} = \lVert \mathbf{p}_i - \mathbf{p}_j \rVert_2

    Here :math:`\mathbf{p}_i` is the position that `channel_positions` gives to channel :math:`i`.

    Args:
        names: Channels in any usual spelling.

    Returns:
        A symmetric array `[channel, channel]` in head radii, with zeros on its diagonal. A channel
        whose position is unknown is at a distance of 1 from all others.
    """
    positions = channel_positions(names)
    distances = np.linalg.norm(positions[:, None] - positions, axis=-1)
    known = np.linalg.norm(positions, axis=1) > 0
    distances = np.where(known[:, None] & known, distances, 1.0).astype(np.float32)
    np.fill_diagonal(distances, 0)
    return distances
