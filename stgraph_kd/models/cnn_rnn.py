"""The paper's CNN-RNN, and TinySleepNet, from which it descends."""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from stgraph_kd.data import Sequences
from stgraph_kd.data.fronts import SECOND
from stgraph_kd.models.cnn import CnnEncoder, halve
from stgraph_kd.models.network import Network, Output, Spec
from stgraph_kd.models.recurrent import BidirectionalLSTM
from stgraph_kd.sleep import STAGES


class CnnRnn(Network):
    """One CNN for all channels; their features side by side into a bidirectional LSTM."""

    FRONTS: ClassVar = {"cnn": "signals"}
    TEACHER_WIDTH = 128
    STUDENT_WIDTH = 32

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.encoder = CnnEncoder(spec.width, paper=spec.paper)
        self.recurrent = BidirectionalLSTM(len(spec.channels) * self.encoder.features, spec.width)
        self.head = nn.Linear(2 * spec.width, len(STAGES))

    def scale(self, batch: Sequences) -> Tensor:
        # The cached output of the encoder's trunk has an axis more, and was scaled before.
        return batch.x if batch.x.dim() == 5 else super().scale(batch)

    def encode(self, x: Tensor, batch: Sequences) -> Tensor:
        return self.encoder(x, batch.mask)

    def _across_epochs(self, x: Tensor, lengths: Tensor) -> Tensor:
        # A night is staged in pieces of the length that the LSTM was trained on.
        epochs = x.size(1)
        piece = self.spec.sequence
        x = functional.pad(x, (0, 0, 0, (piece - epochs % piece) % piece))
        lengths = (lengths.unsqueeze(1) - torch.arange(0, epochs, piece, device=x.device)).clamp(
            0, piece
        )
        h = self.recurrent(x.reshape(-1, piece, x.size(-1)), lengths.flatten())
        return h.reshape(x.size(0), -1, h.size(-1))[:, :epochs]

    def relate(self, nodes: Tensor, batch: Sequences) -> Output:
        epochs = self._across_epochs(halve(nodes.flatten(2), self.training), batch.lengths)
        return Output(self.head(halve(epochs.contiguous(), self.training)), epochs, nodes)


class TinySleepNet(Network):
    """Supratak and Guo 2020: a finer stride, batch norm, and an LSTM that runs one way."""

    FRONTS: ClassVar = {"cnn": "signals"}
    TEACHER_WIDTH = 128
    STUDENT_WIDTH = 32
    AUGMENTED = True

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.encoder = CnnEncoder(spec.width, paper=spec.paper, stride=SECOND // 16, norm=True)
        self.recurrent = nn.LSTM(
            len(spec.channels) * self.encoder.features, spec.width, batch_first=True
        )
        self.head = nn.Linear(spec.width, len(STAGES))

    @property
    def step_epochs(self) -> int:
        # Batch norm holds a whole step at once: with 64 channels, 14 GB.
        return self.STEP_EPOCHS * 8 // max(len(self.spec.channels), 8)

    def encode(self, x: Tensor, batch: Sequences) -> Tensor:
        return self.encoder(x, batch.mask)

    def relate(self, nodes: Tensor, batch: Sequences) -> Output:
        epochs = self.recurrent(halve(nodes.flatten(2), self.training))[0]
        return Output(self.head(halve(epochs.contiguous(), self.training)), epochs, nodes)
