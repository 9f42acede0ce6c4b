"""Sleep stages and their codes, the constants of an epoch, and conversions between stages."""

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
# The first of the five stages that belongs to each of the four.
_FOUR_STAGE_STARTS = (W, N1, N3, REM)

EPOCH_SECONDS = 30
SFREQ = 100.0
#: An epoch's spectrogram has this many frames, which do not overlap.
FRAMES = 15
FRAME_SAMPLES = round(EPOCH_SECONDS * SFREQ) // FRAMES

# A channel is flat in an epoch if its peak-to-peak amplitude is below this. The first and last
# second are ignored, because the resampling filter rings into them from the adjacent epochs.
FLAT_MICROVOLTS = 0.5
#: A channel is used if its quality is at least this.
USABLE_QUALITY = 0.5
#: The lowest quality of a channel that is not flat. A flat channel has quality 0.
MIN_QUALITY = 1e-4
# A peak-to-peak amplitude of 100 V means a damaged file. Such an epoch counts as flat, since its
# power would overflow.
ABSURD_MICROVOLTS = 1e8


def most_likely(probabilities: NDArray[Any]) -> NDArray[Any]:
    """Return the most probable stage of each row [..., stage], or `UNSCORED` for a row of zeros."""
    # A row with NaN fails this comparison too.
    return np.where(probabilities.sum(-1) > 0, probabilities.argmax(-1), UNSCORED)


def without_absurd_epochs(signals: NDArray[Any]) -> NDArray[Any]:
    """Zero each epoch of [..., sample] whose peak-to-peak amplitude reaches `ABSURD_MICROVOLTS`."""
    # The extremes are halved so that their difference cannot overflow.
    is_absurd = signals.max(-1) / 2 - signals.min(-1) / 2 >= ABSURD_MICROVOLTS / 2
    return np.where(is_absurd[..., None], 0, signals) if is_absurd.any() else signals


def one_hot(stages: NDArray[Any]) -> NDArray[np.float32]:
    """Return stages [epoch] as one-hot rows [epoch, stage], with zeros for an unscored epoch."""
    return (stages[:, None] == np.arange(len(STAGES))).astype(np.float32)


def stage_names(count: int) -> tuple[str, ...]:
    """Return the names of the four wearable stages if `count` is 4, and otherwise of all five."""
    return FOUR_STAGES if count == len(FOUR_STAGES) else STAGES


def in_four_stages(probabilities: NDArray[Any]) -> NDArray[Any]:
    """Convert probabilities [..., 5] to [..., 4] by adding those of N1 and N2."""
    return np.add.reduceat(probabilities, _FOUR_STAGE_STARTS, -1)


def as_four_stages(stages: NDArray[Any]) -> NDArray[Any]:
    """Convert codes of the five stages to codes of `FOUR_STAGES`.

    >>> as_four_stages(np.array([W, N1, N2, N3, REM, UNSCORED])).tolist()
    [0, 1, 1, 2, 3, -1]
    """
    return np.searchsorted(_FOUR_STAGE_STARTS, stages, side="right") - 1
