"""What all networks share: their description, their scaling and their output."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from stgraph_kd.data import Sequences, to_dense
from stgraph_kd.data.batches import View
from stgraph_kd.data.fronts import front_for
from stgraph_kd.io.channels import KINDS
from stgraph_kd.io.positions import IDENTITY, KIND
from stgraph_kd.nn import DenseAdaptiveAdjacency


@dataclass(frozen=True)
class Spec:
    """All that is needed to build a network again. It is stored with the weights."""

    model: str
    front: str
    #: The size of the last axis of the front's output.
    features: int
    channels: tuple[str, ...]
    width: int
    #: The epochs that it is trained on at a time.
    sequence: int
    causal: bool = False
    #: The paper's order of layers.
    paper: bool = False


class Output(NamedTuple):
    #: [sequence, epoch, stage]
    logits: Tensor
    #: [sequence, epoch, width], after the temporal layers.
    epochs: Tensor
    #: [sequence, epoch, channel, width]. None if the network mixes its channels at once.
    nodes: Tensor | None = None
    #: [sequence, epoch, channel, channel], before the softmax. None if it has no graph of its own.
    scores: Tensor | None = None
    #: What the network adds to its own loss.
    penalty: Tensor | None = None

    def edge_scores(self, mask: Tensor) -> Tensor | None:
        """Its own scores, or else how close its channels' features are."""
        if self.scores is not None or self.nodes is None:
            return self.scores
        keep = mask.unsqueeze(-1)
        count = keep.sum(-2, keepdim=True)
        nodes = self.nodes - (self.nodes * keep).sum(-2, keepdim=True) / count.clamp_min(1)
        products = nodes @ nodes.mT
        norms = products.diagonal(dim1=-2, dim2=-1)
        distances = (norms.unsqueeze(-1) + norms.unsqueeze(-2) - 2 * products) * (keep & keep.mT)
        # Raw distances would saturate the softmax and leave no gradient.
        mean = distances.sum((-1, -2), keepdim=True) / (count * (count - 1)).clamp_min(1)
        return -distances / mean.clamp_min(1e-6)

    def adjacency(self, batch: Sequences) -> Tensor | None:
        scores = self.edge_scores(batch.mask)
        return (
            None
            if scores is None
            else DenseAdaptiveAdjacency.normalize(scores, batch.mask, batch.edge_mask)
        )


class Scaler(nn.Module):
    """Standardises by the training set's statistics. An unseen channel takes those of its kind.

    Nothing depends on the night that is staged, so more wake or less night changes no input.
    """

    identities: Tensor
    mean: Tensor
    deviation: Tensor

    def __init__(self, channels: int, features: int) -> None:
        super().__init__()
        self.register_buffer("identities", torch.full((channels,), -1.0))
        self.register_buffer("mean", torch.zeros(channels + len(KINDS), features))
        self.register_buffer("deviation", torch.ones(channels + len(KINDS), features))

    def fit(self, montage: Tensor, count: Tensor, mean: Tensor, variance: Tensor) -> None:
        seen = count[:, 0] > 0
        kinds = (montage[:, KIND] == torch.arange(len(KINDS)).unsqueeze(1)) & seen
        kinds = torch.where(kinds.any(1, keepdim=True), kinds, seen).float()
        groups = torch.cat([torch.eye(len(seen)), kinds / kinds.sum(1, keepdim=True).clamp_min(1)])
        deviation = (groups @ variance).sqrt()
        self.identities.copy_(montage[:, IDENTITY].where(seen, -1))
        self.mean.copy_(groups @ mean)
        self.deviation.copy_(deviation.where(deviation > 1e-6 * (groups @ mean).abs(), 1))

    def statistics(self, montage: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and deviation [..., channel, feature] for a montage [..., channel, 8]."""
        known = (montage[..., IDENTITY : IDENTITY + 1] == self.identities).float()
        rows = torch.cat([known, one_hot_kind(montage) * (1 - known.sum(-1, keepdim=True))], -1)
        return rows @ self.mean, rows @ self.deviation

    def forward(self, x: Tensor, montage: Tensor, mask: Tensor) -> Tensor:
        mean, deviation = (part.unsqueeze(1) for part in self.statistics(montage))
        gain = mask.unsqueeze(-1) / deviation
        if x.dim() == 5:
            mean = mean.unsqueeze(-2)
            gain = gain.unsqueeze(-2)
        # The bound keeps an artefact from saturating all that follows it.
        return (x - mean).mul_(gain).clamp_(-20, 20)


def one_hot_kind(montage: Tensor) -> Tensor:
    return (
        montage[..., KIND : KIND + 1] == torch.arange(len(KINDS), device=montage.device)
    ).float()


class Network(nn.Module):
    """`encode` each epoch and channel by itself, then `relate` them across channels and epochs.

    A subclass states below what it needs and how it is best trained.
    """

    #: The front for each encoder that it offers. The first is the default for signals.
    FRONTS: ClassVar[dict[str, str]]
    TEACHER_WIDTH: ClassVar[int]
    STUDENT_WIDTH: ClassVar[int]
    #: If set, the default student is the widest within this many parameters.
    STUDENT_BUDGET: ClassVar[int | None] = None
    SEQUENCE: ClassVar[int] = 20
    STEP_EPOCHS: ClassVar[int] = 320
    PASSES: ClassVar[int] = 20
    LEARNING_RATE: ClassVar[float] = 2e-3
    FIXED_MONTAGE: ClassVar[bool] = True
    CAN_BE_CAUSAL: ClassVar[bool] = False
    AUGMENTED: ClassVar[bool] = False

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.spec = spec
        self.front = front_for(spec.front)
        self.scaler = Scaler(len(spec.channels), spec.features if self.front.has_features else 1)
        self.view = View(spec.front, spec.channels)

    @property
    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())

    @property
    def learning_rate(self) -> float:
        return self.LEARNING_RATE

    @property
    def step_epochs(self) -> int:
        return self.STEP_EPOCHS

    def hidden_matrices(self) -> list[nn.Parameter]:
        """The weights that Muon trains. AdamW trains the rest."""
        return []

    def scale(self, batch: Sequences) -> Tensor:
        return self.scaler(batch.x, batch.montage, batch.mask)

    def encode(self, x: Tensor, batch: Sequences) -> Tensor:
        raise NotImplementedError

    def relate(self, nodes: Tensor, batch: Sequences) -> Output:
        raise NotImplementedError

    def forward(self, batch: Sequences | Data) -> Output:
        """Stage a batch of the front's output, given as dense tensors or as `SleepGraph`s."""
        if isinstance(batch, Data):
            batch = to_dense(batch)
        return self.relate(self.encode(self.scale(batch), batch), batch)
