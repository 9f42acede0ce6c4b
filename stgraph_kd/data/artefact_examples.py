"""Training examples for the artefact detector: short nights with made-up faults.

Much is added that is no fault, so that the detector does not call it one: movement in wake, changes
of gain, and the spectra, drift and noise of other people and devices.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from stgraph_kd.data.amplifier import AmplifierAugmentation
from stgraph_kd.data.prepare import PreparedNight
from stgraph_kd.data.preprocessing import Spectrogram
from stgraph_kd.data.synthetic_artefacts import artefact_powers
from stgraph_kd.sleep import FRAMES, UNSCORED, W

EXAMPLE_EPOCHS = 256
_EPOCHS_IN_A_ROW = 32
_SHARE_WITH_GAIN_CHANGE = 0.1
_SHARE_REPLACED = 0.3
_SHARE_SCATTERED = 0.15
_SHARE_OF_NO_EEG = 0.02
# A fault's mean effect on the log power of all bands, from harmless to unusable.
_HARMLESS = 0.4
_UNUSABLE = 1.0
_DROWNED = 3.0
_MOST_MUSCLE = 2.5
_EDGES = torch.tensor(Spectrogram.EDGES)
_WIDTHS = _EDGES.diff()
_HIGH = Spectrogram.EDGES.index(23)


class CorruptedChannel(NamedTuple):
    #: [epoch, frame, band]
    spectrograms: Tensor
    #: [epoch]: from 0 to 1.
    unusable: Tensor
    #: [epoch]: whether no EEG is left to be seen.
    is_noise: Tensor
    #: [epoch]: how many epochs in a row its fault lasts, or zero.
    length: Tensor


class ArtefactSimulator:
    """Make one example from a night, channel by channel.

    Args:
        is_foreign: Make it look like another device's, with another montage.
    """

    def __init__(self, night: PreparedNight, is_foreign: bool, rng: np.random.Generator) -> None:
        self._night = night
        self._is_foreign = is_foreign
        self._rng = rng
        is_scored = night.present.any(1) & (night.stages != UNSCORED)
        self._readable = np.flatnonzero(is_scored if is_scored.any() else night.present.any(1))
        last = max(len(self._readable) - _EPOCHS_IN_A_ROW, 0)
        starts = np.sort(rng.integers(last + 1, size=EXAMPLE_EPOCHS // _EPOCHS_IN_A_ROW))
        self._places = (starts[:, None] + np.arange(_EPOCHS_IN_A_ROW)).ravel()
        self.epochs = self._epochs_at(self._places)
        self._is_awake = torch.from_numpy(night.stages[self.epochs] == W)

    def channel(self, column: int, usual_level: Tensor, *, is_always_bad: bool) -> CorruptedChannel:
        """`usual_level` [band] is the background that this channel has in training."""
        eeg = self._eeg(column, usual_level)
        eeg += self._movements(usual_level)
        power = eeg.clone()
        harm = torch.zeros(EXAMPLE_EPOCHS)
        length = torch.zeros(EXAMPLE_EPOCHS)
        for epochs, replaces in self._stretches(is_always_bad):
            length[epochs] = len(epochs) / (1 + (epochs.diff() > 1).sum())
            fault = self._fault(len(epochs), usual_level, eeg, replaces)
            power[epochs] = fault if replaces else power[epochs] + fault
            effect = (fault.mean(1) / eeg[epochs].mean(1)).log1p().mean()
            harm[epochs] = harm[epochs].clamp_min(torch.inf if replaces else effect)
        amplified = AmplifierAugmentation(usual_level[None]).apply(power[None, :, None])[0, :, 0]
        unusable = ((harm - _HARMLESS) / (_UNUSABLE - _HARMLESS)).clamp(0, 1)
        return CorruptedChannel(amplified + self._log_gains(), unusable, harm > _DROWNED, length)

    def _epochs_at(self, places: np.ndarray) -> np.ndarray:
        return self._readable[places % len(self._readable)]

    def _eeg(self, column: int, usual_level: Tensor) -> Tensor:
        """Power [epoch, frame, band]."""
        rng = self._rng
        values = self._night.values(Spectrogram.name)[:, column, 1:]
        if not self._is_foreign:
            return (torch.from_numpy(values[self.epochs]) + 0.25 * _curve()).exp()
        # Frames of neighbouring epochs make the spectrum smoother than any in training.
        near = self._epochs_at(
            self._places[:, None] + rng.integers(-2, 3, (EXAMPLE_EPOCHS, FRAMES))
        )
        power = (torch.from_numpy(values[near, np.arange(FRAMES)]) + 0.7 * _curve()).exp()
        if rng.random() < 0.5:  # Fewer filters than in training, and a spectrum without its peaks.
            power = torch.lerp(power, _extended_and_smoothed(power), rng.uniform(0.5, 1))
        if rng.random() < 0.5:  # Rhythms that wax and wane more.
            knots = torch.randn(EXAMPLE_EPOCHS, FRAMES, 5)
            curves = interpolate(knots, len(_WIDTHS), mode="linear", align_corners=True)
            power *= (rng.uniform(0, 0.9) * curves).exp()
        if rng.random() < 0.6:  # The slow drift of dry electrodes.
            slope = (_EDGES[:-1] / _EDGES[0]) ** -rng.uniform(1.3, 2.7) * 2 * _WIDTHS
            power += slope * (usual_level[0] + rng.uniform(0, 4) + 0.8 * _swings()).exp()
        if rng.random() < 0.5:  # Muscle in wake, which is nearly white.
            white = usual_level[-4].exp() * _WIDTHS / _WIDTHS[-4]
            sizes = rng.uniform(0, _MOST_MUSCLE) + 0.5 * _swings() + 0.5 * _curve()
            power += self._is_awake[:, None, None] * white * sizes.exp()
        if rng.random() < 0.5:  # A fault that is too weak to matter.
            sizes = rng.uniform(-1, 0.5) + 0.3 * torch.randn(EXAMPLE_EPOCHS, 1, 1)
            power += artefact_powers(usual_level, _any(1)) * sizes.exp()
        return power

    def _movements(self, usual_level: Tensor) -> Tensor:
        """Some seconds of a loud fault, mostly in wake."""
        chances = torch.where(self._is_awake, self._rng.uniform(0, 0.6), 0.03 * self._is_foreign)
        from_middle = (torch.arange(FRAMES) - torch.randint(FRAMES, (EXAMPLE_EPOCHS, 1))).abs()
        moves = from_middle <= torch.randint(4, (EXAMPLE_EPOCHS, 1))
        moves &= (torch.rand(EXAMPLE_EPOCHS) < chances).unsqueeze(1)
        sizes = 2 + 5 * torch.rand(EXAMPLE_EPOCHS, 1) + torch.randn(EXAMPLE_EPOCHS, FRAMES)
        return artefact_powers(usual_level, _any(EXAMPLE_EPOCHS)) * (moves * sizes.exp()).unsqueeze(
            -1
        )

    def _stretches(self, is_always_bad: bool) -> list[tuple[Tensor, bool]]:
        """The epochs of each fault, and whether it replaces the EEG or is added to it."""
        rng = self._rng
        if is_always_bad or rng.random() < _SHARE_OF_NO_EEG:
            return [(torch.arange(EXAMPLE_EPOCHS), not is_always_bad)]
        stretches = []
        for _ in range(rng.integers(3)):
            if rng.random() < _SHARE_SCATTERED:
                scattered = torch.randint(EXAMPLE_EPOCHS - 4, (12, 1)) + torch.arange(
                    int(rng.integers(1, 5))
                )
                stretches.append((scattered.unique(), rng.random() < 0.7))
                continue
            length = int(rng.integers(15, EXAMPLE_EPOCHS // 3))
            start = np.clip(rng.integers(EXAMPLE_EPOCHS) - length // 2, 0, EXAMPLE_EPOCHS - length)
            stretches.append((int(start) + torch.arange(length), rng.random() < _SHARE_REPLACED))
        return stretches

    def _fault(self, epochs: int, usual_level: Tensor, eeg: Tensor, replaces: bool) -> Tensor:
        """Power [epoch, frame, band] of one kind of fault, or of several in turn."""
        rng = self._rng
        kinds = _any(int(rng.choice([1, 3, 50])))
        power = artefact_powers(usual_level, kinds[torch.randint(len(kinds), (epochs,))])
        size = rng.uniform(-6, 8) if replaces else rng.uniform(0.5, 2.5) + rng.exponential(1.5)
        power *= (size + rng.uniform(0, 1.2) * torch.randn(epochs, 1, 1)).exp()
        if replaces:
            return power
        power *= (0.4 * _curve()).exp()
        if rng.random() < 0.3:  # A fault may have the spectrum of EEG, without its course.
            shuffled = eeg[torch.randint(EXAMPLE_EPOCHS, (epochs, FRAMES)), torch.arange(FRAMES)]
            power += shuffled * (size - 1 + 0.5 * _curve()).exp()
        return power

    def _log_gains(self) -> Tensor:
        """[epoch, 1, 1] in nats of power: a step, or a quiet start."""
        rng = self._rng
        gains = torch.full((EXAMPLE_EPOCHS, 1, 1), rng.normal(0, 3 if rng.random() < 0.05 else 0.4))
        if rng.random() > _SHARE_WITH_GAIN_CHANGE:
            return gains
        if rng.random() < 0.3:
            gains[: rng.integers(EXAMPLE_EPOCHS // 4)] -= rng.uniform(1, 6)
        else:
            start = rng.integers(EXAMPLE_EPOCHS)
            gains[start : rng.choice([EXAMPLE_EPOCHS, rng.integers(start, EXAMPLE_EPOCHS)])] += (
                rng.uniform(-3, 3)
            )
        return gains


def _extended_and_smoothed(power: Tensor) -> Tensor:
    """Fill the highest bands from those below them, and average each band with its neighbours."""
    density = power / _WIDTHS
    slope = (_EDGES[_HIGH:-1] / _EDGES[_HIGH - 1]) ** -(3 * torch.rand(()))
    density[..., _HIGH:] = density[..., _HIGH:].maximum(density[..., _HIGH - 1, None] * slope)
    means = density.mean(1, keepdim=True).log()
    smooth = means.clone()
    smooth[..., 1:-1] = (means[..., :-2] + means[..., 1:-1] + means[..., 2:]) / 3
    return density * (smooth - means).exp() * _WIDTHS


def _any(count: int) -> Tensor:
    return torch.randint(2**30, (count,))


def _swings() -> Tensor:
    """[epoch, frame, 1]: random sizes that differ between epochs and within them."""
    return torch.randn(EXAMPLE_EPOCHS, 1, 1) + torch.randn(EXAMPLE_EPOCHS, FRAMES, 1)


def _curve() -> Tensor:
    """[band]: a smooth curve of about unit size."""
    knots = torch.randn(1, 1, 5)
    return interpolate(knots, len(_WIDTHS), mode="linear", align_corners=True).flatten()
