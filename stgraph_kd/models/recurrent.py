import torch
from torch import Tensor, nn

from stgraph_kd.shapes import is_eager

# Up to here a step of oneDNN's fused kernel is mostly overhead, which two directions can share.
_WIDEST_JOINED = 16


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

        is_fused = is_eager() and x.is_cpu and torch.backends.mkldnn.enabled
        if is_fused and self.onwards.hidden_size <= _WIDEST_JOINED:
            onwards, backwards = self._as_one(torch.cat([x, mirror(x)], -1)).chunk(2, -1)
        else:
            onwards = self.onwards(x)[0]
            backwards = self.backwards(mirror(x))[0]
        return torch.cat([onwards, mirror(backwards)], -1)

    def _as_one(self, both: Tensor) -> Tensor:
        """An LSTM of twice the width, whose halves do not hear each other."""
        weights = []
        for first, second in zip(
            self.onwards.parameters(), self.backwards.parameters(), strict=True
        ):
            joined = (
                torch.block_diag(first, second) if first.dim() == 2 else torch.cat([first, second])
            )
            # Rows go by gate, and then by direction.
            weights.append(joined.unflatten(0, (2, 4, -1)).transpose(0, 1).flatten(0, 2))
        state = both.new_zeros(1, len(both), 2 * self.onwards.hidden_size)
        return torch.lstm(
            both,
            (state, state),
            weights,
            has_biases=True,
            num_layers=1,
            dropout=0.0,
            train=self.training,
            bidirectional=False,
            batch_first=True,
        )[0]
