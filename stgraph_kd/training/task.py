"""What the trainer needs to know of a problem: its batches, their loss, and its validation."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from torch import nn

from stgraph_kd.distill import Distiller
from stgraph_kd.distill.method import Terms
from stgraph_kd.metrics.scores import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Validation(NamedTuple):
    confusion: Array
    #: The log loss of each subject. See `stgraph_kd.metrics.calibration.log_losses`.
    log_losses: list[float]
    #: [item, channel, channel] for a part of the set. None for a network without a graph.
    adjacency: Array | None


class Task(Protocol):
    """The networks and the data of one training. A teacher trained alone is the `student` here."""

    @property
    def student(self) -> nn.Module: ...

    @property
    def teacher(self) -> nn.Module | None: ...

    @property
    def distiller(self) -> Distiller: ...

    @property
    def steps(self) -> int:
        """The number of batches in one pass."""

    def batches(self, rng: np.random.Generator) -> Iterable[Any]:
        """Return the batches of one pass."""

    def terms(self, batch: Any, progress: float) -> Terms:
        """Run both networks on one of `batches`, and hand their outputs to the distiller."""

    def validate(self, network: Any) -> Validation | None:
        """Score a network on the validation set, or return None if there is none."""

    def graph_channels(self, network: Any) -> Sequence[str]:
        """Return the names of the channels in the network's `Validation.adjacency`."""

    def pictures(self, role: str) -> dict[str, Figure]:
        """Draw figures of the networks as they are now, with the student titled `role`."""
