"""What another amplifier would have made of a training batch of spectrograms.

A steady gain is not drawn: a network that reads power against the background cannot see it.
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
# As shares of the background's amplitude, which is about 5 µV in EEG.
_MOST_NOISE = 0.6
# What leaks or is rounded into a band that a filter has emptied, in nats from the background.
_EMPTY_BAND = (-11.3, -6.3)
_LEAST_SHARE = 0.15
_SHARE_WITH_A_STEP = 0.07
_LARGEST_STEP_NATS = 3.0


class AmplifierAugmentation:
    """Draws filters and a floor of white noise for each sequence.

    Args:
        usual_level: [channel, band], the training data's background.
        changes_gain: Give some sequences a step in gain, which a causal network learns to bridge.
    """

    def __init__(self, usual_level: Tensor, *, changes_gain: bool = False) -> None:
        self._changes_gain = changes_gain
        edges = torch.tensor(Spectrogram.EDGES, device=usual_level.device)
        self._widths = edges.diff()
        self._hertz = edges[:-1] + self._widths / 2 - 0.25
        #: How many independent ones a band of a frame holds.
        self._frequencies = (1.7 * self._widths).clamp_min(1)
        self._power = usual_level.exp().sum(-1, keepdim=True)

    def __call__(self, batch: Sequences) -> Sequences:
        response, noise, floor = self._draw(len(batch.x))
        x = self._amplify(batch.x[..., 1:, :].exp(), response, noise, floor)
        if (around := batch.night_context) is not None:
            spectra = ((around.spectra.exp() + noise) * response + floor).log()
            around = around._replace(spectra=spectra)
        return batch._replace(x=_with_steps(x) if self._changes_gain else x, night_context=around)

    def apply(self, power: Tensor) -> Tensor:
        """Return the spectrograms of power [sequence, epoch, channel, frame, band]."""
        return self._amplify(power, *self._draw(len(power)))

    def _draw(self, sequences: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return the filters' response, the noise, and what is left of an empty band."""

        def between(low: float, high: float) -> Tensor:
            return torch.empty(sequences, 1, 1, 1, device=self._power.device).uniform_(low, high)

        def butterworth(ratio: Tensor, orders: tuple[float, float]) -> Tensor:
            # One that runs forwards and backwards acts twice.
            passes = between(1, 2) * (between(0, 1) < _SHARE_FILTERED)
            return (1 + ratio ** (2 * between(*orders))) ** -passes

        response = butterworth(self._hertz / between(*_LOW_PASS_HERTZ), _LOW_PASS_ORDERS)
        response = response * butterworth(
            between(*_HIGH_PASS_HERTZ) / self._hertz, _HIGH_PASS_ORDERS
        )
        amplitude = between(0, _MOST_NOISE) * (between(0, 1) < _SHARE_NOISY)
        noise = self._power * amplitude.square() * self._widths / (SFREQ / 2)
        return response, noise, self._power * between(*_EMPTY_BAND).exp()

    def _amplify(self, power: Tensor, response: Tensor, noise: Tensor, floor: Tensor) -> Tensor:
        frames = self._with_noise(power, noise.unsqueeze(-2))
        power = torch.cat([frames.mean(-2, keepdim=True), frames], -2)
        return power.mul_(response.unsqueeze(-2)).add_(floor.unsqueeze(-2)).log_()

    def _with_noise(self, power: Tensor, noise: Tensor) -> Tensor:
        """In one frame, noise and signal add or cancel by luck. That hides and fakes bursts."""
        size = power.numel()
        luck = _normal_values(2 * size, power.device)[int(torch.randint(size, ())) :][:size]
        mean = power + noise
        deviation = power.add_(mean).mul_(noise / self._frequencies).sqrt_()
        return torch.addcmul(mean, deviation, luck.view(power.shape)).clamp_min_(
            mean.mul_(_LEAST_SHARE)
        )


@lru_cache(maxsize=4)
def _normal_values(count: int, device: torch.device) -> Tensor:
    """Drawing them anew for each step would cost as much as the student's forward pass."""
    return torch.randn(count, generator=torch.Generator().manual_seed(0)).to(device)


def _with_steps(x: Tensor) -> Tensor:
    """A step may also lie before the sequence, so that all of it differs from its context."""
    sequences, epochs = x.shape[:2]
    is_hit, size, place = torch.rand(3, sequences, 1, device=x.device)
    is_after = torch.arange(epochs, device=x.device) > (1.5 * place - 0.5) * epochs
    steps = (is_hit < _SHARE_WITH_A_STEP) * is_after * _LARGEST_STEP_NATS * (2 * size - 1)
    return x.add_(steps[..., None, None, None])
