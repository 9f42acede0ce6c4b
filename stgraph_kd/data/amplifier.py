"""Augmentation that makes spectrograms look as if another amplifier had recorded them.

No constant gain is drawn, because a network that reads power against the background cannot see it.
"""

from functools import lru_cache

import torch
from torch import Tensor

from stgraph_kd.data.preprocessing import Spectrogram
from stgraph_kd.data.sequences import Sequences
from stgraph_kd.sleep import SFREQ

_SHARE_FILTERED = 0.3
_SHARE_NOISY = 0.5
_LOW_PASS_HERTZ = (20.0, 45.0)
_LOW_PASS_ORDERS = (2.0, 12.0)
_HIGH_PASS_HERTZ = (0.2, 1.3)
_HIGH_PASS_ORDERS = (1.0, 4.0)
# The noise is given as a share of the background's amplitude, which is about 5 µV in EEG.
_MAX_NOISE = 0.6
# Leakage and rounding leave this much power in a stopband, in nats relative to the background.
_STOPBAND_FLOOR = (-11.3, -6.3)
_MIN_SHARE_OF_MEAN_POWER = 0.15
_SHARE_WITH_A_STEP = 0.07
_MAX_STEP_NATS = 3.0


class AmplifierAugmentation:
    """Apply random low-pass and high-pass filters and white noise to each sequence.

    Args:
        usual_level: The log power [channel, band] of the training data's background.
        changes_gain: Whether some sequences get a step in gain, for a causal network to learn.
    """

    def __init__(self, usual_level: Tensor, *, changes_gain: bool = False) -> None:
        self._changes_gain = changes_gain
        edges = torch.tensor(Spectrogram.EDGES, device=usual_level.device)
        self._widths = edges.diff()
        self._hertz = edges[:-1] + self._widths / 2 - 0.25
        # This is the number of independent frequency bins in each band of one frame.
        self._independent_bins = (1.7 * self._widths).clamp_min(1)
        self._background_power = usual_level.exp().sum(-1, keepdim=True)

    def __call__(self, batch: Sequences) -> Sequences:
        response, noise, floor = self._draw_amplifiers(len(batch.x))
        x = self._amplify(batch.x[..., 1:, :].exp(), response, noise, floor)
        context = batch.night_context
        if context is not None:
            spectra = ((context.spectra.exp() + noise) * response + floor).log()
            context = context._replace(spectra=spectra)
        if self._changes_gain:
            x = _add_gain_steps(x)
        return batch._replace(x=x, night_context=context)

    def apply(self, power: Tensor) -> Tensor:
        """Turn power [sequence, epoch, channel, frame, band] into augmented log spectrograms."""
        return self._amplify(power, *self._draw_amplifiers(len(power)))

    def _draw_amplifiers(self, sequences: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return each sequence's filter response, noise power and stopband floor.

        They are powers by band, and describe a random simulated amplifier.
        """
        device = self._background_power.device

        def uniform(low: float, high: float) -> Tensor:
            return torch.empty(sequences, 1, 1, 1, device=device).uniform_(low, high)

        def butterworth(ratio: Tensor, orders: tuple[float, float]) -> Tensor:
            # A zero-phase filter acts twice, and a sequence without a filter gets zero passes.
            passes = uniform(1, 2).where(uniform(0, 1) < _SHARE_FILTERED, 0)
            return (1 + ratio ** (2 * uniform(*orders))) ** -passes

        low_pass = butterworth(self._hertz / uniform(*_LOW_PASS_HERTZ), _LOW_PASS_ORDERS)
        high_pass = butterworth(uniform(*_HIGH_PASS_HERTZ) / self._hertz, _HIGH_PASS_ORDERS)
        amplitude = uniform(0, _MAX_NOISE).where(uniform(0, 1) < _SHARE_NOISY, 0)
        noise = self._background_power * amplitude.square() * self._widths / (SFREQ / 2)
        return low_pass * high_pass, noise, self._background_power * uniform(*_STOPBAND_FLOOR).exp()

    def _amplify(self, power: Tensor, response: Tensor, noise: Tensor, floor: Tensor) -> Tensor:
        """Return the noisy, filtered log spectrograms of the frames' `power`, overwriting it.

        `response` is the filter's power gain, and `floor` is added after it. Frame 0 is the mean.
        """
        frames = self._add_noise(power, noise.unsqueeze(-2))
        power = torch.cat([frames.mean(-2, keepdim=True), frames], -2)
        return power.mul_(response.unsqueeze(-2)).add_(floor.unsqueeze(-2)).log_()

    def _add_noise(self, power: Tensor, noise: Tensor) -> Tensor:
        """Return the power of signal plus noise in each frame, and overwrite `power`.

        The two add or cancel by chance. Without that variation, real noise would pass for bursts.
        """
        size = power.numel()
        first = int(torch.randint(size, ()))
        draws = _cached_normal_draws(2 * size, power.device)[first : first + size]
        mean = power + noise
        deviation = power.add_(mean).mul_(noise / self._independent_bins).sqrt_()
        noisy = torch.addcmul(mean, deviation, draws.view(power.shape))
        return noisy.clamp_min_(mean.mul_(_MIN_SHARE_OF_MEAN_POWER))


@lru_cache(maxsize=4)
def _cached_normal_draws(count: int, device: torch.device) -> Tensor:
    """Return fixed normal draws, since new ones cost as much as the student's forward pass."""
    return torch.randn(count, generator=torch.Generator().manual_seed(0)).to(device)


def _add_gain_steps(x: Tensor) -> Tensor:
    """Add a step in log power to some sequences of spectrograms, in place, and return them."""
    sequences, epochs = x.shape[:2]
    lottery, size, place = torch.rand(3, sequences, 1, device=x.device)
    has_step = lottery < _SHARE_WITH_A_STEP
    # A step may also lie before the sequence, so that all of it differs from its night context.
    is_after = torch.arange(epochs, device=x.device) > (1.5 * place - 0.5) * epochs
    steps = torch.where(has_step & is_after, _MAX_STEP_NATS * (2 * size - 1), 0)
    return x.add_(steps[..., None, None, None])
