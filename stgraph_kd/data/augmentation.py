"""Random changes to a training batch, as another person or night would make them."""

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from stgraph_kd.data.moments import Moments
from stgraph_kd.data.preprocessing import EPOCH_SAMPLES, SAMPLES_PER_SECOND
from stgraph_kd.data.synthetic_artefacts import with_artefacts

# In deviations of a feature: an offset for a whole sequence, and noise for each epoch.
_OFFSET = 0.35
_NOISE = 0.15
_KNOTS = 6
_SHARE_WITH_A_FAULT = 0.15
# Against its own background, a night differs less from others.
_OFFSET_IF_RELATIVE = 0.1
_SHARE_OF_NIGHT_OFFSETS_IF_RELATIVE = 0.5


class Augmentation:
    """Of a preprocessing's output [sequence, epoch, channel, ...], scaled to the training data."""

    def __init__(self, preprocessing: str, moments: Moments, device: torch.device) -> None:
        self._preprocessing = preprocessing
        self._deviation = moments.variance.sqrt().to(device)
        self._night_offsets = moments.night_offsets.to(device)
        self._offset = _OFFSET
        # With made-up faults in one channel, the graph learns to listen to the others.
        self._usual_level = moments.mean if moments.is_relative and len(moments.mean) > 1 else None
        if moments.is_relative:
            self._night_offsets = _SHARE_OF_NIGHT_OFFSETS_IF_RELATIVE * self._night_offsets
            self._offset = _OFFSET_IF_RELATIVE

    def __call__(self, x: Tensor) -> Tensor:
        if self._preprocessing == "signals":
            return _shift_and_scale(x)
        weights = torch.randn(len(x), len(self._night_offsets), device=x.device)
        as_another_night = torch.tensordot(weights, self._night_offsets, 1).unsqueeze(1)
        if self._preprocessing == "features":
            return torch.addcmul(x + as_another_night, _independent_offsets(x), self._deviation)
        offsets = as_another_night + _smooth_offsets(x, self._offset) * self._deviation
        # All frames of a spectrogram move together.
        x = x + (offsets.unsqueeze(-2) if x.dim() == 5 else offsets)
        if self._usual_level is not None:
            _corrupt_one_channel(x, self._usual_level)
        return x


def _corrupt_one_channel(x: Tensor, usual_level: Tensor) -> None:
    """Add a fault to a stretch of some sequences of spectrograms."""
    sequences, epochs, channels = x.shape[:3]
    for sequence in (torch.rand(sequences) < _SHARE_WITH_A_FAULT).nonzero().flatten().tolist():
        channel = int(torch.randint(channels, ()))
        start, stop = sorted(torch.randint(epochs + 1, (2,)).tolist())
        kinds = torch.randint(2**30, (3,))[torch.randint(3, (stop - start,))]
        size = usual_level[channel] + torch.empty(()).uniform_(0, 5)
        stretch = sequence, slice(start, stop), channel
        x[stretch] = with_artefacts(x[stretch], size, kinds)


def drop_channels(mask: Tensor, share: float) -> Tensor:
    """Leave `share` of the sequences with some of their channels: k of them with odds 1/k."""
    has = mask.any(1)
    # A random rank for each channel, with the absent ones last.
    lots = torch.rand(has.shape, device=mask.device).masked_fill(~has, torch.inf)
    ranks = lots.argsort(1).argsort(1)
    sizes = torch.arange(1, has.size(1) + 1, device=mask.device)
    most = (has.sum(1, keepdim=True) - 1).clamp_min(1)
    kept = 1 + torch.multinomial(torch.where(sizes <= most, 1 / sizes, 0), 1)
    spared = torch.rand(len(has), 1, device=mask.device) >= share
    return mask & ((ranks < kept) | spared).unsqueeze(1)


def drop_one_channel(mask: Tensor, share: float) -> Tensor:
    """Take one channel from `share` of the sequences, as when an electrode comes off."""
    has = mask.any(1)
    lots = torch.rand(has.shape, device=mask.device) * has
    is_hit = (torch.rand(len(has), 1, device=mask.device) < share) & (has.sum(1, keepdim=True) > 1)
    return mask & ~(is_hit & (lots == lots.amax(1, keepdim=True))).unsqueeze(1)


def _shift_and_scale(x: Tensor) -> Tensor:
    """Shift signals by up to three seconds, as TinySleepNet does, and vary their gain."""
    shift = int(torch.randint(-3 * SAMPLES_PER_SECOND, 3 * SAMPLES_PER_SECOND + 1, ()))
    continuous = x.transpose(1, 2).flatten(2).roll(shift, 2)
    gain = torch.randn(*continuous.shape[:2], 1, device=x.device).mul_(0.2).exp_()
    return (continuous * gain).unflatten(2, (-1, EPOCH_SAMPLES)).transpose(1, 2)


def _independent_offsets(x: Tensor) -> Tensor:
    sequences, _, channels, features = x.shape
    offset = _OFFSET * torch.randn(sequences, 1, channels, features, device=x.device)
    return torch.randn_like(x).mul_(_NOISE).add_(offset)


def _smooth_offsets(x: Tensor, offset: float) -> Tensor:
    """[sequence, epoch, channel, band]: smooth across bands, as a filter's response is."""

    def curves(epochs: int) -> Tensor:
        knots = torch.randn(x.size(0) * epochs, x.size(2), _KNOTS, device=x.device)
        smooth = interpolate(knots, x.size(-1), mode="linear", align_corners=True)
        return smooth.unflatten(0, (-1, epochs))

    # Interpolation takes some of the knots' spread away.
    return 1.2 * (offset * curves(1) + _NOISE * curves(x.size(1)))
