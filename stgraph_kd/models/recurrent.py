"""A bidirectional LSTM for padded sequences that is fast on CPUs and exports to ONNX."""

import torch
from torch import Tensor, nn

from stgraph_kd.shapes import is_eager

# Up to this width, a step of oneDNN's LSTM kernel is mostly overhead, which both directions share.
_WIDEST_JOINED = 16


class BidirectionalLSTM(nn.Module):
    """Run an LSTM in both directions, neither of which is affected by the padding.

    Packed sequences would do the same, but they are slow on CPUs and do not export.
    """

    def __init__(self, features: int, hidden: int) -> None:
        super().__init__()
        self.onwards = nn.LSTM(features, hidden, batch_first=True)
        self.backwards = nn.LSTM(features, hidden, batch_first=True)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Map padded `x` [sequence, epoch, feature] to [sequence, epoch, 2 × hidden]."""
        sequences = x.size(0)
        epochs = x.size(1)
        mirrored = (lengths.unsqueeze(1) - 1 - torch.arange(epochs, device=x.device)).clamp_min(0)
        sequence_starts = epochs * torch.arange(sequences, device=x.device).unsqueeze(1)
        order = (sequence_starts + mirrored).flatten()

        def mirror(values: Tensor) -> Tensor:
            """Reverse each sequence within its own length, so that padding stays at the end."""
            return values.flatten(0, 1).index_select(0, order).reshape(values.shape)

        is_fused = is_eager() and x.is_cpu and torch.backends.mkldnn.enabled
        if is_fused and self.onwards.hidden_size <= _WIDEST_JOINED:
            both = torch.cat([x, mirror(x)], -1)
            onwards, backwards = self._run_directions_jointly(both).chunk(2, -1)
        else:
            onwards = self.onwards(x)[0]
            backwards = self.backwards(mirror(x))[0]
        return torch.cat([onwards, mirror(backwards)], -1)

    def _run_directions_jointly(self, both: Tensor) -> Tensor:
        """Run both directions as one LSTM of twice the width, with block-diagonal weights.

        `both` and the result hold the forward and the reversed sequence side by side on the last
        axis.
        """
        weights = []
        for first, second in zip(
            self.onwards.parameters(), self.backwards.parameters(), strict=True
        ):
            joined = (
                torch.block_diag(first, second) if first.dim() == 2 else torch.cat([first, second])
            )
            # torch.lstm wants the rows by gate first, and by direction within each gate.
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
