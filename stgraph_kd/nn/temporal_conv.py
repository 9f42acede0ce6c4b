"""A dilated convolution along the epochs of a sequence."""

import torch
from torch import Tensor, nn
from torch_geometric.nn import Linear

from stgraph_kd.errors import InputError
from stgraph_kd.shapes import check_features


class DenseTemporalConv(Linear):
    r"""Convolve along the epochs with three taps, as one matrix product.

    .. math:: \mathbf{x}'_t = \mathbf{W}\,[\mathbf{x}_{t-d} \,\|\, \mathbf{x}_t \,\|\,
        \mathbf{x}_{t+d}] + \mathbf{b}

    Dilation and causality are as in `"WaveNet: A Generative Model for Raw Audio"
    <https://arxiv.org/abs/1609.03499>`_ (van den Oord et al., 2016). Epochs beyond the ends of a
    sequence count as zero.

    Args:
        in_channels: The number of input features, or -1 to take it from the first input.
        out_channels: The number of output features.
        dilation: d, the number of epochs from one tap to the next.
        causal: Whether to read no later epoch. The taps are then at t - 2d, t - d and t.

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
        """Give a lazy weight the size of three taps of `inputs`. PyG calls this on first use."""
        super().initialize_parameters(module, (torch.cat(3 * inputs, -1),))

    def forward(self, x: Tensor) -> Tensor:
        """Convolve along the second axis.

        Args:
            x: Features [sequence, epoch, ..., `in_channels`].

        Returns:
            Features [sequence, epoch, ..., `out_channels`].
        """
        check_features(x, self.in_channels // 3, "[sequence, epoch, ..., feature]", 3)
        step = self.dilation
        epoch_padding = [2 * step, 0] if self.causal else [step, step]
        padded = nn.functional.pad(x, [0, 0] * (x.dim() - 2) + epoch_padding)
        return self.mix([padded[:, : -2 * step], padded[:, step:-step], padded[:, 2 * step :]])

    def mix(self, taps: list[Tensor]) -> Tensor:
        """Apply the weights to taps that the caller has gathered, as from an edge list.

        Args:
            taps: Three tensors [..., `in_channels`], the earliest first.

        Returns:
            Features [..., `out_channels`].
        """
        return nn.functional.linear(torch.cat(taps, -1), self.weight, self.bias)

    def __repr__(self) -> str:
        sizes = f"{self.in_channels // 3}, {self.out_channels}"
        return f"DenseTemporalConv({sizes}, dilation={self.dilation}, causal={self.causal})"
