import torch
from torch import Tensor, nn


class BidirectionalLSTM(nn.Module):
    """Both directions over [sequence, epoch, feature], neither of which reads the padding.

    Packed sequences would do the same, but they are slow on CPUs and do not export.
    """

    def __init__(self, features: int, hidden: int) -> None:
        super().__init__()
        self.onwards = nn.LSTM(features, hidden, batch_first=True)
        self.backwards = nn.LSTM(features, hidden, batch_first=True)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        sequences = x.size(0)
        epochs = x.size(1)
        mirrored = (lengths.unsqueeze(1) - 1 - torch.arange(epochs, device=x.device)).clamp_min(0)
        firsts = epochs * torch.arange(sequences, device=x.device).unsqueeze(1)
        order = (firsts + mirrored).flatten()

        def mirror(values: Tensor) -> Tensor:
            return values.flatten(0, 1).index_select(0, order).reshape(values.shape)

        return torch.cat([self.onwards(x)[0], mirror(self.backwards(mirror(x))[0])], -1)
