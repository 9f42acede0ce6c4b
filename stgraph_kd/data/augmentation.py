"""Augmentation that imitates other subjects and nights, and the dropout of channels."""

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from stgraph_kd.data.moments import Moments
from stgraph_kd.data.preprocessing import EPOCH_SAMPLES, SAMPLES_PER_SECOND
from stgraph_kd.data.synthetic_artefacts import with_artefacts

# The offset and the noise are in standard deviations of a feature.
_SEQUENCE_OFFSET = 0.35
_EPOCH_NOISE = 0.15
_KNOTS = 6
_SHARE_WITH_A_FAULT = 0.15
# Against its own background, a night differs less from others.
_OFFSET_IF_RELATIVE = 0.1
_SHARE_OF_NIGHT_OFFSETS_IF_RELATIVE = 0.5


class Augmentation:
    """Add random offsets to features [sequence, epoch, channel, ...], or shift and scale signals.

    Some offsets are independent, and some follow the differences between the training nights.
    Synthetic artefacts go into one of the channels `corruptible`, which by default are all.
    """

    def __init__(
        self,
        preprocessing: str,
        moments: Moments,
        device: torch.device,
        corruptible: Tensor | None = None,
    ) -> None:
        self._preprocessing = preprocessing
        self._deviation = moments.variance.sqrt().to(device)
        self._night_offsets = moments.night_offsets.to(device)
        self._offset = _SEQUENCE_OFFSET
        self._corruptible = torch.arange(len(moments.mean)) if corruptible is None else corruptible
        # With synthetic artefacts in one channel, the graph learns to rely on the others.
        has_others = len(self._corruptible) > 1
        self._usual_level = moments.mean if moments.is_relative and has_others else None
        if moments.is_relative:
            self._night_offsets = _SHARE_OF_NIGHT_OFFSETS_IF_RELATIVE * self._night_offsets
            self._offset = _OFFSET_IF_RELATIVE

    def __call__(self, x: Tensor) -> Tensor:
        if self._preprocessing == "signals":
            return _shift_and_scale(x)
        weights = torch.randn(len(x), len(self._night_offsets), device=x.device)
        night_offset = torch.tensordot(weights, self._night_offsets, 1).unsqueeze(1)
        if self._preprocessing == "features":
            return torch.addcmul(x + night_offset, _draw_independent_offsets(x), self._deviation)
        offsets = night_offset + _draw_smooth_offsets(x, self._offset) * self._deviation
        # All frames of a spectrogram move together.
        x = x + (offsets.unsqueeze(-2) if x.dim() == 5 else offsets)
        if self._usual_level is not None:
            _corrupt_one_channel(x, self._corruptible, self._usual_level)
        return x


def _corrupt_one_channel(x: Tensor, channels: Tensor, usual_level: Tensor) -> None:
    """Add artefacts, in place, to a stretch of one of `channels` in some sequences.

    `x` holds spectrograms [sequence, epoch, channel, frame, band]. `usual_level` is the log power
    of quiet epochs.
    """
    sequences, epochs = x.shape[:2]
    has_fault = torch.rand(sequences) < _SHARE_WITH_A_FAULT
    for sequence in has_fault.nonzero().flatten().tolist():
        channel = int(channels[torch.randint(len(channels), ())])
        start, stop = sorted(torch.randint(epochs + 1, (2,)).tolist())
        kinds = torch.randint(2**30, (3,))[torch.randint(3, (stop - start,))]
        size = usual_level[channel] + torch.empty(()).uniform_(0, 5)
        stretch = sequence, slice(start, stop), channel
        x[stretch] = with_artefacts(x[stretch], size, kinds)


def drop_channels(mask: Tensor, share: float) -> Tensor:
    """Return `mask` [sequence, epoch, channel] with channels dropped in `share` of the sequences.

    Such a sequence keeps k random channels, with a probability that is proportional to 1 / k.
    """
    is_present = mask.any(1)
    # Each channel gets a random rank, and the absent ones come last.
    lottery = torch.rand(is_present.shape, device=mask.device).masked_fill(~is_present, torch.inf)
    ranks = lottery.argsort(1).argsort(1)
    sizes = torch.arange(1, is_present.size(1) + 1, device=mask.device)
    max_kept = (is_present.sum(1, keepdim=True) - 1).clamp_min(1)
    kept_count = 1 + torch.multinomial(torch.where(sizes <= max_kept, 1 / sizes, 0), 1)
    is_spared = torch.rand(len(is_present), 1, device=mask.device) >= share
    return mask & ((ranks < kept_count) | is_spared).unsqueeze(1)


def drop_one_channel(mask: Tensor, share: float) -> Tensor:
    """Return `mask` with one channel dropped in `share` of the sequences that have several."""
    is_present = mask.any(1)
    lottery = torch.rand(is_present.shape, device=mask.device).where(is_present, 0)
    loses_one = torch.rand(len(is_present), 1, device=mask.device) < share
    has_several = is_present.sum(1, keepdim=True) > 1
    is_dropped = loses_one & has_several & (lottery == lottery.amax(1, keepdim=True))
    return mask & ~is_dropped.unsqueeze(1)


def _shift_and_scale(x: Tensor) -> Tensor:
    """Shift signals by up to three seconds, as TinySleepNet does, and vary their gain."""
    shift = int(torch.randint(-3 * SAMPLES_PER_SECOND, 3 * SAMPLES_PER_SECOND + 1, ()))
    continuous = x.transpose(1, 2).flatten(2).roll(shift, 2)
    gain = torch.randn(*continuous.shape[:2], 1, device=x.device).mul_(0.2).exp_()
    return (continuous * gain).unflatten(2, (-1, EPOCH_SAMPLES)).transpose(1, 2)


def _draw_independent_offsets(x: Tensor) -> Tensor:
    """Return normal offsets in the shape of `x`, with one part per sequence and one per epoch."""
    sequences, _, channels, features = x.shape
    offset = _SEQUENCE_OFFSET * torch.randn(sequences, 1, channels, features, device=x.device)
    return torch.randn_like(x).mul_(_EPOCH_NOISE).add_(offset)


def _draw_smooth_offsets(x: Tensor, offset: float) -> Tensor:
    """Return offsets [sequence, epoch, channel, band] that are smooth across the bands."""

    def curves(epochs: int) -> Tensor:
        knots = torch.randn(x.size(0) * epochs, x.size(2), _KNOTS, device=x.device)
        smooth = interpolate(knots, x.size(-1), mode="linear", align_corners=True)
        return smooth.unflatten(0, (-1, epochs))

    # Interpolation takes some of the knots' spread away.
    return 1.2 * (offset * curves(1) + _EPOCH_NOISE * curves(x.size(1)))
