import torch
from torch import Tensor, nn

from stgraph_kd.errors import InputError
from stgraph_kd.shapes import check_features


class DenseTemporalConv(nn.Linear):
    r"""A convolution of three taps along the epochs, as one matrix product.

    .. math:: \mathbf{x}'_t = \mathbf{W}\,[\mathbf{x}_{t-d} \,\|\, \mathbf{x}_t \,\|\,
        \mathbf{x}_{t+d}] + \mathbf{b}

    Dilation and causality are as in "WaveNet: A Generative Model for Raw Audio" (van den Oord
    et al., 2016). Epochs beyond the ends count as zero.

    Args:
        in_channels: Features in the input.
        out_channels: Features in the output.
        dilation: d, the epochs from one tap to the next.
        causal: Let the taps end at the present: t - 2d, t - d and t.

    Shapes:
        `x` [sequence, epoch, ..., in] gives [sequence, epoch, ..., out].
    """

    def __init__(
        self, in_channels: int, out_channels: int, dilation: int = 1, causal: bool = False
    ) -> None:
        if dilation < 1:
            raise InputError(f"dilation must be at least 1, not {dilation}")
        super().__init__(3 * in_channels, out_channels)
        self.in_channels = in_channels
        self.dilation = dilation
        self.causal = causal

    def forward(self, x: Tensor) -> Tensor:
        check_features(x, self.in_channels, "[sequence, epoch, ..., feature]", 3)
        step = self.dilation
        ends = [2 * step, 0] if self.causal else [step, step]
        padded = nn.functional.pad(x, [0, 0] * (x.dim() - 2) + ends)
        taps = [padded[:, : -2 * step], padded[:, step:-step], padded[:, 2 * step :]]
        return nn.functional.linear(torch.cat(taps, -1), self.weight, self.bias)
