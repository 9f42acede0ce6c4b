"""What another amplifier would have made of a training batch of spectrograms.

Gain is not drawn: a network that reads power against the background cannot see it.
"""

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


class Amplifiers:
    """Draws filters and a floor of white noise for each sequence.

    Args:
        usual_level: [channel, band], the training data's background.
    """

    def __init__(self, usual_level: Tensor) -> None:
        edges = torch.tensor(Spectrogram.EDGES, device=usual_level.device)
        self._widths = edges.diff()
        self._hertz = edges[:-1] + self._widths / 2 - 0.25
        #: How many independent ones a band of a frame holds.
        self._frequencies = (1.7 * self._widths).clamp_min(1)
        self._luck = torch.empty(0)
        self._power = usual_level.exp().sum(-1, keepdim=True)

    def __call__(self, batch: Sequences) -> Sequences:
        def between(low: float, high: float) -> Tensor:
            return torch.empty(len(batch.x), 1, 1, 1, device=batch.x.device).uniform_(low, high)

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
        floor = self._power * between(*_EMPTY_BAND).exp()

        frames = self._with_noise(batch.x[..., 1:, :].exp(), noise.unsqueeze(-2))
        power = torch.cat([frames.mean(-2, keepdim=True), frames], -2)
        x = power.mul_(response.unsqueeze(-2)).add_(floor.unsqueeze(-2)).log_()
        if (around := batch.surroundings) is not None:
            spectra = ((around.spectra.exp() + noise) * response + floor).log()
            around = around._replace(spectra=spectra)
        return batch._replace(x=x, surroundings=around)

    def _with_noise(self, power: Tensor, noise: Tensor) -> Tensor:
        """In one frame, noise and signal add or cancel by luck. That hides and fakes bursts."""
        size = power.numel()
        if len(self._luck) < 2 * size:
            # Drawing it anew for each step would cost as much as the student's forward pass.
            generator = torch.Generator().manual_seed(0)
            self._luck = torch.randn(2 * size, generator=generator).to(power.device)
        luck = self._luck[int(torch.randint(size, ())) :][:size].view(power.shape)
        mean = power + noise
        deviation = power.add_(mean).mul_(noise / self._frequencies).sqrt_()
        return torch.addcmul(mean, deviation, luck).clamp_min_(mean.mul_(_LEAST_SHARE))
