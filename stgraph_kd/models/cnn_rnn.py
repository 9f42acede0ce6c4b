"""The paper's CNN-RNN, and TinySleepNet, from which it descends."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from stgraph_kd.data import Sequences
from stgraph_kd.data.preprocessing import SAMPLES_PER_SECOND
from stgraph_kd.distill import Output
from stgraph_kd.models.cnn import CnnEncoder, dropout
from stgraph_kd.models.network import Network
from stgraph_kd.models.recurrent import BidirectionalLSTM
from stgraph_kd.models.spec import Spec
from stgraph_kd.models.windows import cut_into_pieces, join_pieces
from stgraph_kd.sleep import STAGES


class CnnRnn(Network):
    """One CNN encodes each channel, and a bidirectional LSTM reads their concatenated features."""

    ENCODERS: ClassVar = {"cnn": "signals"}
    TEACHER_WIDTH = 128
    STUDENT_WIDTH = 32

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.encoder = CnnEncoder(spec.width, paper=spec.paper)
        self.recurrent = BidirectionalLSTM(len(spec.channels) * self.encoder.features, spec.width)
        self.head = nn.Linear(2 * spec.width, len(STAGES))

    def scale(self, batch: Sequences) -> Tensor:
        # Five axes mean the cached output of the encoder's trunk, whose input was scaled already.
        return batch.x if batch.x.dim() == 5 else super().scale(batch)

    def encode(self, x: Tensor, batch: Sequences) -> Tensor:
        return self.encoder(x, batch.mask)

    def classify(self, nodes: Tensor, batch: Sequences) -> Output:
        # A night is staged in pieces of the length that the LSTM was trained on.
        length = self.spec.sequence
        pieces = cut_into_pieces(dropout(nodes.flatten(2), self.training), length)
        starts = torch.arange(0, nodes.size(1), length, device=nodes.device)
        lengths = (batch.lengths.unsqueeze(1) - starts).clamp(0, length)
        epochs = join_pieces(self.recurrent(pieces, lengths.flatten()), nodes)
        return Output(self.head(dropout(epochs.contiguous(), self.training)), epochs, nodes)


class TinySleepNet(Network):
    """TinySleepNet, which has a finer stride than `CnnRnn`, batch norm and a one-way LSTM.

    It is from `"TinySleepNet: An Efficient Deep Learning Model for Sleep Stage Scoring based on Raw
    Single-Channel EEG" <https://doi.org/10.1109/EMBC44109.2020.9176741>`_ (Supratak and Guo, 2020).
    Here one CNN serves all channels.
    """

    ENCODERS: ClassVar = {"cnn": "signals"}
    TEACHER_WIDTH = 128
    STUDENT_WIDTH = 32
    AUGMENTED = True

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.encoder = CnnEncoder(
            spec.width, paper=spec.paper, stride=SAMPLES_PER_SECOND // 16, norm=True
        )
        self.recurrent = nn.LSTM(
            len(spec.channels) * self.encoder.features, spec.width, batch_first=True
        )
        self.head = nn.Linear(spec.width, len(STAGES))

    @classmethod
    def step_epochs(cls, spec: Spec) -> int:
        # Batch norm needs a whole step in memory at once, which would take 14 GB for 64 channels.
        return cls.STEP_EPOCHS * 8 // max(len(spec.channels), 8)

    def encode(self, x: Tensor, batch: Sequences) -> Tensor:
        return self.encoder(x, batch.mask)

    def classify(self, nodes: Tensor, batch: Sequences) -> Output:
        h = dropout(nodes.flatten(2), self.training)
        if self.spec.restarts:
            epochs = join_pieces(self.recurrent(cut_into_pieces(h, self.spec.sequence))[0], h)
        else:
            epochs = self.recurrent(h)[0]
        return Output(self.head(dropout(epochs.contiguous(), self.training)), epochs, nodes)
