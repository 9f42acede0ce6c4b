"""The fixed vocabulary of sleep scoring."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

STAGES = ("W", "N1", "N2", "N3", "REM")
W, N1, N2, N3, REM = range(len(STAGES))
UNSCORED = -1
# Index -1 of this tuple is the name of UNSCORED.
STAGE_NAMES = (*STAGES, "?")
#: What wearables report: N1 and N2 are light sleep.
FOUR_STAGES = ("W", "light", "deep", "REM")
# Where each of these begins among the five.
_FIRST_OF_FOUR = (W, N1, N3, REM)

EPOCH_SECONDS = 30
SFREQ = 100.0
#: An epoch's spectrum is that of so many frames, which do not overlap.
FRAMES = 15
FRAME_SAMPLES = round(EPOCH_SECONDS * SFREQ) // FRAMES

# A channel is flat in an epoch when it spans less than this. The first and last second are
# ignored, because resampling lets a live neighbour ring into them.
FLAT_MICROVOLTS = 0.5
#: A channel is used from this quality on. One that is not flat has at least `MIN_QUALITY`.
USABLE_QUALITY = 0.5
MIN_QUALITY = 1e-4
# An epoch that spans a hundred volts is damage to the file. It counts as flat, since its power
# would overflow.
ABSURD_MICROVOLTS = 1e8


def most_likely(probabilities: NDArray[Any]) -> NDArray[Any]:
    """The stage of each row. A row of zeros, which has no usable channel, is unscored."""
    # A row with NaN fails this comparison too.
    return np.where(probabilities.sum(-1) > 0, probabilities.argmax(-1), UNSCORED)


def without_absurd_epochs(signals: NDArray[Any]) -> NDArray[Any]:
    """Return [..., sample] with zeros for the epochs that span `ABSURD_MICROVOLTS`."""
    is_absurd = signals.max(-1) / 2 - signals.min(-1) / 2 >= ABSURD_MICROVOLTS / 2
    return np.where(is_absurd[..., None], 0, signals) if is_absurd.any() else signals


def one_hot(stages: NDArray[Any]) -> NDArray[np.float32]:
    """[epoch, stage]. An unscored epoch has a row of zeros."""
    return (stages[:, None] == np.arange(len(STAGES))).astype(np.float32)


def stage_names(count: int) -> tuple[str, ...]:
    return FOUR_STAGES if count == len(FOUR_STAGES) else STAGES


def in_four_stages(probabilities: NDArray[Any]) -> NDArray[Any]:
    return np.add.reduceat(probabilities, _FIRST_OF_FOUR, -1)


def as_four_stages(stages: NDArray[Any]) -> NDArray[Any]:
    """
    >>> as_four_stages(np.array([W, N1, N2, N3, REM, UNSCORED])).tolist()
    [0, 1, 1, 2, 3, -1]
    """
    return np.searchsorted(_FIRST_OF_FOUR, stages, side="right") - 1
