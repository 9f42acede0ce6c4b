"""The base class of the sleep networks, with their scaling, graph and artefact handling."""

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

# These limits bound the memory of a training step. Neither is reached with up to 32 channels.
_MAX_NODES_PER_STEP = 2**16
_MAX_EDGES_PER_STEP = 2**21


class Network(nn.Module):
    """The base class of the networks that stage sleep.

    A network first runs `encode` on each channel of each epoch by itself, and then `classify` on
    the epochs in their context. A subclass overrides those two methods, and its class attributes
    say what it reads and how it is best trained. `load_network` returns a trained network.

    Args:
        spec: The description of the network.

    Attributes:
        spec: The description of the network, which is stored with its weights.
        front: The preprocessing, which turns a night's signals into the network's input.
        scaler: The module that standardises this input by the training set's statistics.
        detector: The artefact detector, or None.
        screen: The fixed artefact tests of a network of run format 3, or None.
        channel_graph: The channels that it was built for, with their positions and edges.
        builder: The object that turns stretches of prepared nights into graphs for this network.
    """

    #: The name of the preprocessing for each `--encoder`. The first is the default for signals.
    ENCODERS: ClassVar[dict[str, str]]
    #: The default width of a teacher.
    TEACHER_WIDTH: ClassVar[int]
    #: The default width of a student, where `STUDENT_BUDGET` does not decide it.
    STUDENT_WIDTH: ClassVar[int]
    #: If set, the default student is the widest within this many parameters.
    STUDENT_BUDGET: ClassVar[int | None] = None
    #: The default number of epochs in a training sequence.
    SEQUENCE: ClassVar[int] = 20
    #: The number of epochs on each side of an epoch that it reads through a fixed window. Training
    #: sequences get that many more on each side, which no loss counts.
    CONTEXT: ClassVar[int] = 0
    #: The most epochs in one training step. `step_epochs` lowers it for wide montages.
    STEP_EPOCHS: ClassVar[int] = 320
    #: The usual number of passes over the training data.
    PASSES: ClassVar[int] = 20
    #: The default learning rate, unless a subclass overrides `learning_rate`.
    LEARNING_RATE: ClassVar[float] = 2e-3
    #: Whether its weights depend on the number and order of its channels.
    FIXED_MONTAGE: ClassVar[bool] = True
    #: Whether it can be built to read no later epoch, for real-time staging.
    CAN_BE_CAUSAL: ClassVar[bool] = False
    #: Whether its training input is augmented.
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
        """Stage a batch of sequences.

        A network that was trained on a thinned graph keeps to its own edges where it is given
        complete graphs.

        Args:
            batch: The output of the preprocessing `front`, as a `SleepGraph`, a PyG batch of them,
                or dense `Sequences`.

        Returns:
            An `Output` with `logits` [sequence, epoch, stage]. If the network learns a graph, its
            `scores` are [sequence, epoch, N, N], or [edge] where it runs on an edge list.
        """
        if isinstance(batch, Data):
            batch = to_dense(batch)
        return self.classify(self.node_features(self.encode_epochs(batch), batch), batch)

    def forward_as_teacher(
        self, batch: Sequences, student_batch: Sequences, channels: Tensor | None
    ) -> Output:
        """Stage a batch as `forward` does, but give nodes and scores for the student's graph.

        Args:
            batch: This network's input.
            student_batch: The student's input for the same epochs, which gives the edges to score.
            channels: The indices of the student's channels among this network's, or None if both
                have the same channels.

        Returns:
            An `Output` whose `logits` and `epochs` come from all of this network's channels, and
            whose `nodes` and `scores` cover only the student's.
        """
        encoded = self.node_features(self.encode_epochs(batch), batch)
        output = self.classify(encoded, batch)
        if channels is None and _same_edges(batch, student_batch):
            return output
        if channels is not None:
            encoded = encoded[:, :, channels]
            if output.nodes is not None:
                output = output._replace(nodes=output.nodes[:, :, channels])
        return output._replace(scores=self.score_edges(encoded, student_batch))

    def probabilities(self, logits: Tensor, trust: Tensor) -> Tensor:
        """Turn logits into calibrated probabilities that allow for the quality of the signal.

        Args:
            logits: Logits [..., stage].
            trust: [..., channel], as `assess_channels` gives it. An epoch takes the trust of its
                best channel, or of its worst if the network needs all channels. Below 1, the
                probabilities move towards a uniform distribution, because the network is as
                confident about an artefact as about EEG.

        Returns:
            Probabilities [..., stage], which are all zero for an epoch with too few usable
            channels.
        """
        trust = trust.float()
        trust = trust.amin(-1) if self.spec.needs_all_channels else trust.amax(-1)
        trust = trust.unsqueeze(-1)
        calibrated = (logits / self.spec.temperature).softmax(-1)
        probabilities = trust * calibrated + (1 - trust) / len(STAGES)
        # NaN fails this comparison too, and so never becomes a stage.
        return torch.where(trust * calibrated > 0, probabilities, 0.0)

    def passes_artefact_rejection(self, scores: Tensor, present: Tensor, montage: Tensor) -> Tensor:
        """Apply the fixed artefact tests of a network of run format 3.

        Args:
            scores: The scores [epoch, channel, test] of `SignalQuality`.
            present: [epoch, channel], false where a channel is flat.
            montage: The description [channel, 8] of the channels.

        Returns:
            [epoch, channel], true where a channel is not flat and passes the tests.
        """
        assert self.screen is not None
        return self.screen(scores, present, self.scaler.rows(montage), montage)

    @torch.no_grad()
    def assess_channels(self, night: PreparedNight) -> ChannelAssessment:
        """Estimate the signal quality of each channel in each epoch of a night.

        Args:
            night: The prepared night. A channel that this network does not read passes wherever it
                is not flat.

        Returns:
            The `quality`, which is the probability that a channel is usable, and the `trust`, which
            is zero where it is left out. Both are [epoch, channel].
        """
        live = torch.from_numpy(night.present).float()
        assessment = ChannelAssessment(live, live.clone())
        columns = [index for index, name in enumerate(night.channels) if name in self.spec.channels]
        if not (columns and (self.detector or self.screen)):
            return assessment
        montage = ChannelGraph(tuple(night.channels[i] for i in columns)).montage.to(self.device)
        values = night.values(Spectrogram.name if self.detector else SIGNAL_TEST_SCORES)[:, columns]
        inputs = torch.from_numpy(values).to(self.device)
        present = live[:, columns].to(self.device) > 0
        if self.detector:
            descriptions = self.detector.describe(inputs, montage)
            verdict = self.detector(descriptions[None], present[None], montage)
        else:
            passed = self.passes_artefact_rejection(inputs, present, montage)[None].float()
            verdict = ChannelAssessment(passed.maximum(MIN_QUALITY * present), passed)
        assessment.quality[:, columns] = verdict.quality[0].cpu()
        assessment.trust[:, columns] = verdict.trust[0].cpu()
        return assessment

    def without_artefacts(self, night: PreparedNight) -> PreparedNight:
        """Mark this network's channels as absent wherever they are not usable.

        Args:
            night: The prepared night, which is not changed.

        Returns:
            A copy of the night with a new `present`.
        """
        return replace(night, present=self.assess_channels(night).trust.numpy() > 0)

    def encode_epochs(self, batch: Sequences) -> Tensor:
        """Scale and encode each channel of each epoch, without looking at any other epoch.

        Args:
            batch: The preprocessed sequences.

        Returns:
            Encodings [sequence, epoch, channel, feature], which `node_features` takes.
        """
        return self.encode(self.scale(batch), batch)

    def node_features(self, encodings: Tensor, batch: Sequences) -> Tensor:
        """Turn encodings into the input of `classify`. By default they pass unchanged.

        A subclass overrides this to normalise each epoch by the rest of its night.

        Args:
            encodings: The output of `encode_epochs`.
            batch: The sequences that were encoded, for their mask and montage.

        Returns:
            Node features [sequence, epoch, channel, feature].
        """
        return encodings

    def scale(self, batch: Sequences) -> Tensor:
        """Standardise the input by the training set's statistics.

        Args:
            batch: The preprocessed sequences.

        Returns:
            Values of the shape of `batch.x`, which are zero for masked channels.
        """
        return self.scaler(batch.x, batch.montage, batch.mask)

    def encode(self, x: Tensor, batch: Sequences) -> Tensor:
        """Encode each channel of each epoch by itself. By default the input passes unchanged.

        Args:
            x: The scaled input [sequence, epoch, channel, ...].
            batch: The sequences that it is from, for their mask and montage.

        Returns:
            Encodings [sequence, epoch, channel, feature].
        """
        return x

    def classify(self, nodes: Tensor, batch: Sequences) -> Output:
        """Stage the epochs in their context. Every subclass implements this.

        Args:
            nodes: The output [sequence, epoch, channel, feature] of `node_features`.
            batch: The sequences that it is from, for their mask, lengths and edges.

        Returns:
            An `Output` with `logits` [sequence, epoch, stage]. Padding must change no logit.
        """
        raise NotImplementedError

    def score_edges(self, nodes: Tensor, batch: Sequences) -> Tensor | None:
        """Score the edges between the channels, before the softmax.

        Args:
            nodes: The output [sequence, epoch, channel, feature] of `node_features`.
            batch: The sequences whose edges to score.

        Returns:
            Scores [sequence, epoch, N, N], or [edge] where the network runs on an edge list. A
            network that learns no graph returns None.
        """
        return None

    def edge_mask(self, batch: Sequences) -> Tensor | None:
        """Choose the edges to use, which are the batch's own or else those of the trained graph.

        Args:
            batch: The sequences to stage.

        Returns:
            A mask [sequence or 1, epoch or 1, channel, channel], true at [i, j] for an edge from j
            to i. None means that all edges are used.
        """
        if batch.edge_index is not None:
            return batch.edge_mask
        if self.spec.neighbours is None:
            return None
        return self._trained_edge_mask(batch.montage).unsqueeze(1)

    def with_own_edges(self, batch: Sequences) -> Sequences:
        """Give a batch the edges of the graph that this network was trained on.

        Args:
            batch: Sequences that share one montage.

        Returns:
            A copy of the batch with those edges as its `edge_index`.
        """
        epochs = batch.mask.size(0) * batch.mask.size(1)
        return batch._replace(
            edge_index=repeat_edges(self._trained_edge_mask(batch.montage[0]), epochs)
        )

    def _trained_edge_mask(self, montage: Tensor) -> Tensor:
        """Return the trained graph as a mask [..., channel, channel] for any montage.

        A channel that the network was not trained on is joined to all others.
        """
        identities = self.channel_graph.montage[:, IDENTITY_COLUMN].to(montage)
        is_same_channel = (
            montage[..., IDENTITY_COLUMN : IDENTITY_COLUMN + 1] == identities
        ).float()
        unjoined = (~self.channel_graph.edge_mask).to(montage)
        known_to_be_apart = is_same_channel @ unjoined @ is_same_channel.transpose(-1, -2) > 0.5
        return ~known_to_be_apart

    @property
    def device(self) -> torch.device:
        """The device that holds the network."""
        return self.scaler.mean.device

    @property
    def parameter_count(self) -> int:
        """The number of parameters, including those of the artefact detector."""
        return sum(parameter.numel() for parameter in self.parameters())

    @property
    def learning_rate(self) -> float:
        """The learning rate to use unless the user sets one."""
        return self.LEARNING_RATE

    @classmethod
    def step_epochs(cls, spec: Spec) -> int:
        """Compute how many epochs one training step may hold, which is fewer for wide montages.

        Args:
            spec: The description of the network.

        Returns:
            The number of epochs, summed over the sequences of a step.
        """
        channels = len(spec.channels)
        edges = channels**2
        if cls.TAKES_EDGE_LISTS and spec.neighbours:
            edges = sum(map(len, spec.neighbours))
        epochs_that_fit = min(_MAX_NODES_PER_STEP // channels, _MAX_EDGES_PER_STEP // max(edges, 1))
        return min(cls.STEP_EPOCHS, epochs_that_fit)

    def hidden_matrices(self) -> list[nn.Parameter]:
        """Return the weights for the Muon optimiser, by default none. AdamW trains the rest."""
        return []


def _same_edges(first: Sequences, second: Sequences) -> bool:
    """Return whether two batches have equal edge lists, or both have none."""
    if first.edge_index is None or second.edge_index is None:
        return first.edge_index is second.edge_index
    return first.edge_index is second.edge_index or first.edge_index.equal(second.edge_index)
