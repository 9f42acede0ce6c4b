"""The paper's CNN, which encodes one channel's epoch, rearranged for speed.

In the paper it is a strided convolution, ReLU, dropout and pooling by 8; three convolutions of 8
taps with ReLU; and pooling by 4 and dropout. These changes leave the result the same:

- The first convolution is one matrix product, and everything stays channels-last.
- ReLU comes after pooling, with which it commutes.
- Positions that the last pooling discards are not computed.
- Epochs pass in chunks that fit the processor's cache.

One change alters the result: unless `paper` is set, the first dropout comes after the pooling.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from stgraph_kd.data.preprocessing import EPOCH_SAMPLES, SAMPLES_PER_SECOND

_KERNEL = SAMPLES_PER_SECOND // 2
_TAPS = 8
_FIRST_POOL = 8
_LAST_POOL = 4
_CHUNK_VALUES = 2**21


def use_mixed_precision(network: nn.Module) -> None:
    """Let the network's CNN encoders train in bfloat16, if the processor has it natively.

    Emulated bfloat16 is far slower than float32.
    """
    for module in network.modules():
        if isinstance(module, CnnEncoder):
            module.mixed_precision = bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def dropout(x: Tensor, training: bool) -> Tensor:
    """Apply dropout of 0.5, faster than torch does, by drawing one word for eight values."""
    if not training:
        return x
    words = torch.empty(math.ceil(x.numel() / 8), dtype=torch.int64, device=x.device)
    words.random_(-(2**63), None)
    # One bit of each byte both drops a value and scales the kept ones by 1 / (1 - 0.5).
    zeros_or_twos = words.view(torch.uint8)[: x.numel()].bitwise_and_(2)
    return x * zeros_or_twos.as_strided(x.shape, x.stride()).to(x.dtype)


class CnnEncoder(nn.Module):
    """Encode each channel's epoch of raw signal as `features` values.

    Args:
        width: The number of filters in each convolution.
        paper: Whether the first dropout comes before the pooling, as in the paper.
        stride: The stride of the first convolution, in samples.
        norm: Whether batch norm follows each convolution, as in TinySleepNet.
    """

    def __init__(
        self, width: int, *, paper: bool, stride: int = SAMPLES_PER_SECOND // 4, norm: bool = False
    ) -> None:
        super().__init__()
        self.paper = paper
        self.stride = stride
        self.norm = norm
        #: Whether to train in bfloat16. Weights and staging stay in float32.
        self.mixed_precision = False
        self.first = nn.Linear(_KERNEL, width)
        self.convolutions = nn.ModuleList(nn.Conv2d(width, width, (1, _TAPS)) for _ in range(3))
        self.norms = nn.ModuleList(
            nn.BatchNorm2d(width) if norm else nn.Identity() for _ in range(4)
        )
        self.steps = EPOCH_SAMPLES // stride
        self.pooled = self.steps // _FIRST_POOL // _LAST_POOL
        self.features = self.pooled * width
        self.chunk = max(1, _CHUNK_VALUES // (self.steps * width))

    def _first_convolution(self, x: Tensor) -> Tensor:
        """Apply the strided convolution to signals [n, sample], and return [n, width, 1, step]."""
        padding = _KERNEL - self.stride
        x = functional.pad(x, (padding // 2, padding - padding // 2))
        if torch.jit.is_tracing():  # Exported, `unfold` would become a slice for each step.
            kernel = self.first.weight.unsqueeze(1)
            h = functional.conv1d(x.unsqueeze(1), kernel, self.first.bias, self.stride)
            return h.unsqueeze(2)
        h = self.first(x.unfold(1, _KERNEL, self.stride).contiguous())
        return h.unsqueeze(1).permute(0, 3, 1, 2)

    def _convolve_and_normalise(self, index: int, h: Tensor, positions: int) -> Tensor:
        """Apply convolution `index` and its norm, and compute only the first `positions`."""
        h = functional.pad(h, (_TAPS // 2 - 1, positions + _TAPS // 2 - h.size(-1)))
        return self.norms[index + 1](self.convolutions[index](h))

    def trunk(self, x: Tensor) -> Tensor:
        """Run all layers before the last convolution, from [n, sample] to [n, position, width]."""
        h = self.norms[0](self._first_convolution(x))
        h = dropout(h, self.training and self.paper)
        h = functional.max_pool2d(h, (1, _FIRST_POOL)).relu()
        h = dropout(h, self.training and not self.paper)
        for index in range(2):
            h = self._convolve_and_normalise(index, h, self.steps // _FIRST_POOL).relu_()
        return h.squeeze(2).transpose(1, 2)

    def head(self, h: Tensor) -> Tensor:
        """Run the last convolution and pooling, from the output of `trunk` to [n, `features`]."""
        positions = self.steps // _FIRST_POOL if self.norm else self.pooled * _LAST_POOL
        h = self._convolve_and_normalise(2, h.unsqueeze(1).permute(0, 3, 1, 2), positions)
        h = functional.max_pool2d(h, (1, _LAST_POOL)).relu()
        return h.permute(0, 2, 3, 1).flatten(1)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """Return features [sequence, epoch, channel, `features`], zero where `mask` is false.

        `x` holds signals [sequence, epoch, channel, sample], or the cached output of `trunk`.
        """
        rows = x.flatten(0, 2)
        live = mask.flatten()
        if torch.jit.is_tracing():
            features = self._encode(rows) * live.unsqueeze(1)
        elif live.all():
            features = self._encode_in_chunks(rows)
        else:
            features = rows.new_zeros(len(live), self.features)
            if live.any():
                features = features.index_put((live,), self._encode_in_chunks(rows[live]))
        return features.reshape(*mask.shape, self.features)

    def _encode(self, rows: Tensor) -> Tensor:
        """Return float32 features [n, `features`] for signals [n, sample].

        `rows` may also be [n, position, width], the output of the early layers (`trunk`).
        """
        with torch.autocast("cpu", enabled=self.mixed_precision and self.training):
            return self.head(self.trunk(rows) if rows.dim() == 2 else rows).float()

    def _encode_in_chunks(self, rows: Tensor) -> Tensor:
        """Encode `rows` in chunks that fit the processor's cache, where that is possible."""
        # Batch statistics need the whole batch, and a GPU has no use for chunks.
        if not rows.is_cpu or (self.norm and self.training):
            return self._encode(rows)
        return torch.cat([self._encode(chunk) for chunk in rows.split(self.chunk)])
