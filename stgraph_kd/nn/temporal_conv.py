import torch
from torch import Tensor, nn
from torch_geometric.nn import Linear

from stgraph_kd.errors import InputError
from stgraph_kd.shapes import check_features


class DenseTemporalConv(Linear):
    r"""Convolve along the epochs with three taps, as one matrix product.

    .. math:: \mathbf{x}'_t = \mathbf{W}\,[\mathbf{x}_{t-d} \,\|\, \mathbf{x}_t \,\|\,
        \mathbf{x}_{t+d}] + \mathbf{b}

    Dilation and causality are as in "WaveNet: A Generative Model for Raw Audio" (van den Oord
    et al., 2016). Epochs beyond the ends count as zero.

    Args:
        in_channels: Features in the input. With -1 it is taken from the first input.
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
        self.dilation = dilation
        self.causal = causal

    def initialize_parameters(self, module: nn.Module, inputs: tuple[Tensor]) -> None:
        """Give a lazy weight the size of three taps."""
        super().initialize_parameters(module, (torch.cat(3 * inputs, -1),))

    def forward(self, x: Tensor) -> Tensor:
        check_features(x, self.in_channels // 3, "[sequence, epoch, ..., feature]", 3)
        step = self.dilation
        ends = [2 * step, 0] if self.causal else [step, step]
        padded = nn.functional.pad(x, [0, 0] * (x.dim() - 2) + ends)
        return self.mix([padded[:, : -2 * step], padded[:, step:-step], padded[:, 2 * step :]])

    def mix(self, taps: list[Tensor]) -> Tensor:
        """Apply the weights to three taps [..., in], the earliest first."""
        return nn.functional.linear(torch.cat(taps, -1), self.weight, self.bias)

    def __repr__(self) -> str:
        sizes = f"{self.in_channels // 3}, {self.out_channels}"
        return f"DenseTemporalConv({sizes}, dilation={self.dilation}, causal={self.causal})"
