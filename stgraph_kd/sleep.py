"""The fixed vocabulary of sleep scoring."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

STAGES = ("W", "N1", "N2", "N3", "REM")
W, N1, N2, N3, REM = range(len(STAGES))
UNSCORED = -1
# Index -1 of this tuple is the name of UNSCORED.
STAGE_NAMES = (*STAGES, "?")

EPOCH_SECONDS = 30
SFREQ = 100.0

# A channel is flat in an epoch when it spans less than this. The first and last second are
# ignored, because resampling lets a live neighbour ring into them.
FLAT_MICROVOLTS = 0.5


def most_likely(probabilities: NDArray[Any]) -> NDArray[Any]:
    """The stage of each row. A row of zeros, which has no live channel, is unscored."""
    return np.where(probabilities.any(-1), probabilities.argmax(-1), UNSCORED)
