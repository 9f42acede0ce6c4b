import torch
from torch import Tensor, nn


class DenseTemporalConv(nn.Linear):
    """A convolution of three taps along the epochs, as one matrix product.

    The taps are `dilation` epochs apart and centred, or end at the present if `causal`.
    Epochs beyond the ends count as zero.

    Shapes: `x` [sequence, epoch, ..., in] gives [sequence, epoch, ..., out].
    """

    def __init__(
        self, in_channels: int, out_channels: int, dilation: int = 1, causal: bool = False
    ) -> None:
        super().__init__(3 * in_channels, out_channels)
        self.dilation = dilation
        self.causal = causal

    def forward(self, x: Tensor) -> Tensor:
        step = self.dilation
        ends = (2 * step, 0) if self.causal else (step, step)
        padded = nn.functional.pad(x, (0, 0) * (x.dim() - 2) + ends)
        taps = padded[:, : -2 * step], padded[:, step:-step], padded[:, 2 * step :]
        return super().forward(torch.cat(taps, -1))
