"""What all sleep networks share: scaling, a channel graph, and two steps to an `Output`."""

from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from stgraph_kd.data import Sequences, to_dense
from stgraph_kd.data.builder import GraphBuilder
from stgraph_kd.data.graph import ChannelGraph, repeat_edges
from stgraph_kd.data.prepare import SIGNAL_TEST_SCORES, PreparedNight
from stgraph_kd.data.preprocessing import Spectrogram, make_preprocessing
from stgraph_kd.distill import Output
from stgraph_kd.io.positions import IDENTITY_COLUMN
from stgraph_kd.models.artefact_rejection import ArtefactRejection
from stgraph_kd.models.detector import ArtefactDetector, ChannelAssessment
from stgraph_kd.models.scaler import Scaler
from stgraph_kd.models.spec import Spec
from stgraph_kd.sleep import MIN_QUALITY, STAGES

# A step's memory grows with both. Up to 32 channels, neither binds.
_MOST_NODES_IN_A_STEP = 2**16
_MOST_EDGES_IN_A_STEP = 2**21


class Network(nn.Module):
    """`encode` each epoch and channel by itself, then `classify` the epochs in their context.

    A subclass states below what it needs and how it is best trained.
    """

    #: The preprocessing for each encoder that it offers. The first is the default for signals.
    ENCODERS: ClassVar[dict[str, str]]
    TEACHER_WIDTH: ClassVar[int]
    STUDENT_WIDTH: ClassVar[int]
    #: If set, the default student is the widest within this many parameters.
    STUDENT_BUDGET: ClassVar[int | None] = None
    SEQUENCE: ClassVar[int] = 20
    #: The epochs on each side of an epoch that it reads through a fixed window.
    CONTEXT: ClassVar[int] = 0
    STEP_EPOCHS: ClassVar[int] = 320
    PASSES: ClassVar[int] = 20
    LEARNING_RATE: ClassVar[float] = 2e-3
    FIXED_MONTAGE: ClassVar[bool] = True
    CAN_BE_CAUSAL: ClassVar[bool] = False
    AUGMENTED: ClassVar[bool] = False
    #: Whether it runs a thinned graph as an edge list, and not as a mask on dense products.
    TAKES_EDGE_LISTS: ClassVar[bool] = False
    #: Whether `encode_epochs` makes an epoch small, so that a long recording can be read in pieces.
    HAS_COMPACT_ENCODING: ClassVar[bool] = True

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.spec = spec
        with torch.device("cpu"):  # Its constants are computed even where weights are only counted.
            self.front = make_preprocessing(spec.front)
        features = spec.features if self.front.has_features else 1
        self.scaler = Scaler(len(spec.channels), features, centred=spec.centred)
        self.detector = None
        if spec.detects_artefacts:
            self.detector = ArtefactDetector(len(spec.channels), causal=spec.causal)
        self.screen = ArtefactRejection(len(spec.channels)) if spec.screens else None
        self.channel_graph = ChannelGraph(spec.channels, spec.neighbours)
        self.builder = GraphBuilder(spec.front, self.channel_graph)

    def forward(self, batch: Sequences | Data) -> Output:
        """Stage a batch of `front`'s output, given as `SleepGraph`s or as dense tensors.

        Logits are [sequence, epoch, stage]. A network that was trained on a thinned graph keeps
        to its own edges where it is given complete graphs.
        """
        if isinstance(batch, Data):
            batch = to_dense(batch)
        return self.classify(self.node_features(self.encode_epochs(batch), batch), batch)

    def forward_as_teacher(
        self, batch: Sequences, student_batch: Sequences, channels: Tensor | None
    ) -> Output:
        """`forward`, with nodes and scores for the student's graph of the same epochs.

        Args:
            channels: The student's channels among this network's. None if they are the same.
        """
        encoded = self.node_features(self.encode_epochs(batch), batch)
        output = self.classify(encoded, batch)
        if channels is None and _same_edges(batch, student_batch):
            return output
        if channels is not None:
            encoded = encoded[:, :, channels]
            output = output._replace(
                nodes=None if output.nodes is None else output.nodes[:, :, channels]
            )
        return output._replace(scores=self.score_edges(encoded, student_batch))

    def probabilities(self, logits: Tensor, trust: Tensor) -> Tensor:
        """Return them calibrated, and all zero for an epoch with too few usable channels.

        Args:
            trust: [..., channel], as in a `ChannelAssessment`. Where it is under 1, all stages
                move towards one another, since the network is as sure of an artefact's stage as of
                any other.
        """
        trust = trust.float()
        trust = (trust.amin(-1) if self.spec.needs_all_channels else trust.amax(-1)).unsqueeze(-1)
        own = (logits / self.spec.temperature).softmax(-1)
        probabilities = trust * own + (1 - trust) / len(STAGES)
        # NaN fails every comparison, and must never become a stage.
        return torch.where(trust * own > 0, probabilities, 0.0)

    def passes_artefact_rejection(self, scores: Tensor, present: Tensor, montage: Tensor) -> Tensor:
        """Return [epoch, channel]: neither flat nor failed by its `SignalQuality`."""
        assert self.screen is not None
        return self.screen(scores, present, self.scaler.rows(montage), montage)

    @torch.no_grad()
    def assess_channels(self, night: PreparedNight) -> ChannelAssessment:
        """Judge a night [epoch, channel]. A live channel that this network does not read passes."""
        live = torch.from_numpy(night.present).float()
        assessment = ChannelAssessment(live, live.clone())
        columns = [index for index, name in enumerate(night.channels) if name in self.spec.channels]
        if not (columns and (self.detector or self.screen)):
            return assessment
        montage = ChannelGraph(tuple(night.channels[i] for i in columns)).montage.to(self.device)
        values = night.values(Spectrogram.name if self.detector else SIGNAL_TEST_SCORES)[:, columns]
        given = torch.from_numpy(values).to(self.device)
        present = live[:, columns].to(self.device) > 0
        if self.detector:
            own = self.detector(
                self.detector.describe(given, montage)[None], present[None], montage
            )
        else:
            passed = self.passes_artefact_rejection(given, present, montage)[None].float()
            own = ChannelAssessment(passed.maximum(MIN_QUALITY * present), passed)
        for whole, part in zip(assessment, own, strict=True):
            whole[:, columns] = part[0].cpu()
        return assessment

    def without_artefacts(self, night: PreparedNight) -> PreparedNight:
        """Return the night, with this network's channels absent wherever they are not usable."""
        return replace(night, present=self.assess_channels(night).trust.numpy() > 0)

    def encode_epochs(self, batch: Sequences) -> Tensor:
        """[sequence, epoch, channel, feature]: all that it needs of each epoch and channel."""
        return self.encode(self.scale(batch), batch)

    def node_features(self, encodings: Tensor, batch: Sequences) -> Tensor:
        """What `classify` takes. Here a network may set an epoch against the rest of the night."""
        return encodings

    def scale(self, batch: Sequences) -> Tensor:
        return self.scaler(batch.x, batch.montage, batch.mask)

    def encode(self, x: Tensor, batch: Sequences) -> Tensor:
        """Scaled input to [sequence, epoch, channel, feature]."""
        return x

    def classify(self, nodes: Tensor, batch: Sequences) -> Output:
        raise NotImplementedError

    def score_edges(self, nodes: Tensor, batch: Sequences) -> Tensor | None:
        """Scores for the batch's edges, from `encode`'s output. None if it learns no graph."""
        return None

    def edge_mask(self, batch: Sequences) -> Tensor | None:
        """[sequence, epoch or 1, channel, channel]: the edges to use. None for all."""
        if batch.edge_index is not None:
            return batch.edge_mask
        if self.spec.neighbours is None:
            return None
        return self._own_edges(batch.montage).unsqueeze(1)

    def with_own_edges(self, batch: Sequences) -> Sequences:
        """A batch of one montage, with this network's graph as its edge list."""
        epochs = batch.mask.size(0) * batch.mask.size(1)
        return batch._replace(edge_index=repeat_edges(self._own_edges(batch.montage[0]), epochs))

    def _own_edges(self, montage: Tensor) -> Tensor:
        """[..., channel, channel] for any montage. A channel that is new is joined to all."""
        identities = self.channel_graph.montage[:, IDENTITY_COLUMN].to(montage)
        places = (montage[..., IDENTITY_COLUMN : IDENTITY_COLUMN + 1] == identities).float()
        unjoined = (~self.channel_graph.edge_mask).to(montage)
        known_to_be_apart = places @ unjoined @ places.transpose(-1, -2) > 0.5
        return ~known_to_be_apart

    @property
    def device(self) -> torch.device:
        return self.scaler.mean.device

    @property
    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())

    @property
    def learning_rate(self) -> float:
        return self.LEARNING_RATE

    @classmethod
    def step_epochs(cls, spec: Spec) -> int:
        """The most epochs that one training step may hold."""
        channels = len(spec.channels)
        edges = channels**2
        if cls.TAKES_EDGE_LISTS and spec.neighbours:
            edges = sum(map(len, spec.neighbours))
        fitting = min(_MOST_NODES_IN_A_STEP // channels, _MOST_EDGES_IN_A_STEP // max(edges, 1))
        return min(cls.STEP_EPOCHS, fitting)

    def hidden_matrices(self) -> list[nn.Parameter]:
        """The weights that Muon trains. AdamW trains the rest."""
        return []


def _same_edges(first: Sequences, second: Sequences) -> bool:
    if first.edge_index is None or second.edge_index is None:
        return first.edge_index is second.edge_index
    return first.edge_index is second.edge_index or first.edge_index.equal(second.edge_index)
