"""Training examples for the artefact detector: short nights with synthetic artefacts (faults).

Harmless variation is added too, so that the detector learns to accept it: movement in wake, changes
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
# These thresholds are on the mean rise in log power that a fault causes, over all bands.
_HARMLESS = 0.4
_UNUSABLE = 1.0
_DROWNED = 3.0
_MAX_MUSCLE_NATS = 2.5
_EDGES = torch.tensor(Spectrogram.EDGES)
_WIDTHS = _EDGES.diff()
_FIRST_HIGH_BAND = Spectrogram.EDGES.index(23)


class CorruptedChannel(NamedTuple):
    #: [epoch, frame, band]: the log power.
    spectrograms: Tensor
    #: [epoch]: the soft label, from 0 for usable to 1 for unusable.
    unusable: Tensor
    #: [epoch]: whether no EEG is left to be seen.
    is_noise: Tensor
    #: [epoch]: how many epochs in a row its fault lasts, or zero.
    length: Tensor


class ArtefactSimulator:
    """Make one example from random stretches of a night, channel by channel.

    Args:
        is_foreign: Whether the example should look like another device's, with another montage.
    """

    def __init__(self, night: PreparedNight, is_foreign: bool, rng: np.random.Generator) -> None:
        self._night = night
        self._is_foreign = is_foreign
        self._rng = rng
        is_scored = night.present.any(1) & (night.stages != UNSCORED)
        self._usable_epochs = np.flatnonzero(is_scored if is_scored.any() else night.present.any(1))
        last = max(len(self._usable_epochs) - _EPOCHS_IN_A_ROW, 0)
        starts = np.sort(rng.integers(last + 1, size=EXAMPLE_EPOCHS // _EPOCHS_IN_A_ROW))
        self._positions = (starts[:, None] + np.arange(_EPOCHS_IN_A_ROW)).ravel()
        self.epochs = self._epochs_at(self._positions)
        self._is_awake = torch.from_numpy(night.stages[self.epochs] == W)

    def channel(self, column: int, usual_level: Tensor, *, is_always_bad: bool) -> CorruptedChannel:
        """Return the night's channel at `column` with random faults, and their labels.

        `usual_level` [band] is the background that this channel has in training.
        """
        eeg = self._draw_usable_eeg(column, usual_level)
        eeg += self._draw_movements(usual_level)
        power = eeg.clone()
        harm = torch.zeros(EXAMPLE_EPOCHS)
        length = torch.zeros(EXAMPLE_EPOCHS)
        for epochs, replaces in self._draw_fault_epochs(is_always_bad):
            bouts = 1 + (epochs.diff() > 1).sum()
            length[epochs] = len(epochs) / bouts
            fault = self._draw_fault(len(epochs), usual_level, eeg, replaces)
            power[epochs] = fault if replaces else power[epochs] + fault
            effect = (fault.mean(1) / eeg[epochs].mean(1)).log1p().mean()
            harm[epochs] = harm[epochs].clamp_min(torch.inf if replaces else effect)
        amplified = AmplifierAugmentation(usual_level[None]).apply(power[None, :, None])[0, :, 0]
        unusable = ((harm - _HARMLESS) / (_UNUSABLE - _HARMLESS)).clamp(0, 1)
        spectrograms = amplified + self._draw_log_gains()
        return CorruptedChannel(spectrograms, unusable, harm > _DROWNED, length)

    def _epochs_at(self, positions: np.ndarray) -> np.ndarray:
        """Return the night's epochs at positions among its usable ones, which wrap around."""
        return self._usable_epochs[positions % len(self._usable_epochs)]

    def _draw_usable_eeg(self, column: int, usual_level: Tensor) -> Tensor:
        """Return one channel's power [epoch, frame, band], with harmless random changes.

        `column` is its index in the night, and `usual_level` [band] its log power in quiet epochs.
        """
        rng = self._rng
        values = self._night.values(Spectrogram.name)[:, column, 1:]
        if not self._is_foreign:
            return (torch.from_numpy(values[self.epochs]) + 0.25 * _draw_band_curve()).exp()
        # Frames of neighbouring epochs make the spectrum smoother than any in training.
        shifts = rng.integers(-2, 3, (EXAMPLE_EPOCHS, FRAMES))
        frames = values[self._epochs_at(self._positions[:, None] + shifts), np.arange(FRAMES)]
        power = (torch.from_numpy(frames) + 0.7 * _draw_band_curve()).exp()
        if rng.random() < 0.5:  # Fewer filters than in training, and a spectrum without its peaks.
            power = torch.lerp(power, _extend_and_smooth_spectrum(power), rng.uniform(0.5, 1))
        if rng.random() < 0.5:  # Rhythms that wax and wane more.
            knots = torch.randn(EXAMPLE_EPOCHS, FRAMES, 5)
            curves = interpolate(knots, len(_WIDTHS), mode="linear", align_corners=True)
            power *= (rng.uniform(0, 0.9) * curves).exp()
        if rng.random() < 0.6:  # The slow drift of dry electrodes.
            slope = (_EDGES[:-1] / _EDGES[0]) ** -rng.uniform(1.3, 2.7) * 2 * _WIDTHS
            sizes = usual_level[0] + rng.uniform(0, 4) + 0.8 * _draw_fluctuations()
            power += slope * sizes.exp()
        if rng.random() < 0.5:  # Muscle in wake, which is nearly white.
            white = usual_level[-4].exp() * _WIDTHS / _WIDTHS[-4]
            sizes = rng.uniform(0, _MAX_MUSCLE_NATS) + 0.5 * _draw_fluctuations()
            muscle = white * (sizes + 0.5 * _draw_band_curve()).exp()
            power += muscle.where(self._is_awake[:, None, None], 0)
        if rng.random() < 0.5:  # A fault that is too weak to matter.
            sizes = rng.uniform(-1, 0.5) + 0.3 * torch.randn(EXAMPLE_EPOCHS, 1, 1)
            power += artefact_powers(usual_level, _draw_artefact_ids(1)) * sizes.exp()
        return power

    def _draw_movements(self, usual_level: Tensor) -> Tensor:
        """Return the power [epoch, frame, band] of brief, loud movements, mostly in wake.

        `usual_level` [band] is the channel's log power in quiet epochs.
        """
        chance_in_sleep = 0.03 if self._is_foreign else 0.0
        chances = torch.where(self._is_awake, self._rng.uniform(0, 0.6), chance_in_sleep)
        from_middle = (torch.arange(FRAMES) - torch.randint(FRAMES, (EXAMPLE_EPOCHS, 1))).abs()
        is_moving = from_middle <= torch.randint(4, (EXAMPLE_EPOCHS, 1))
        is_moving &= (torch.rand(EXAMPLE_EPOCHS) < chances).unsqueeze(1)
        sizes = 2 + 5 * torch.rand(EXAMPLE_EPOCHS, 1) + torch.randn(EXAMPLE_EPOCHS, FRAMES)
        power = artefact_powers(usual_level, _draw_artefact_ids(EXAMPLE_EPOCHS))
        return power * sizes.exp().where(is_moving, 0).unsqueeze(-1)

    def _draw_fault_epochs(self, is_always_bad: bool) -> list[tuple[Tensor, bool]]:
        """Draw the epoch indices of each simulated artefact, and whether it replaces the EEG.

        Otherwise it is added to the EEG. With `is_always_bad`, one added artefact covers all
        epochs.
        """
        rng = self._rng
        if is_always_bad or rng.random() < _SHARE_OF_NO_EEG:
            return [(torch.arange(EXAMPLE_EPOCHS), not is_always_bad)]
        stretches = []
        for _ in range(rng.integers(3)):
            if rng.random() < _SHARE_SCATTERED:
                starts = torch.randint(EXAMPLE_EPOCHS - 4, (12, 1))
                scattered = starts + torch.arange(int(rng.integers(1, 5)))
                stretches.append((scattered.unique(), rng.random() < 0.7))
                continue
            length = int(rng.integers(15, EXAMPLE_EPOCHS // 3))
            start = np.clip(rng.integers(EXAMPLE_EPOCHS) - length // 2, 0, EXAMPLE_EPOCHS - length)
            stretches.append((int(start) + torch.arange(length), rng.random() < _SHARE_REPLACED))
        return stretches

    def _draw_fault(
        self, epochs: int, usual_level: Tensor, eeg: Tensor, replaces_eeg: bool
    ) -> Tensor:
        """Return the power [epoch, frame, band] of one or several kinds of synthetic artefact.

        `usual_level` [band] is the channel's log power in quiet epochs, which sets their scale.
        """
        rng = self._rng
        kinds = _draw_artefact_ids(int(rng.choice([1, 3, 50])))
        power = artefact_powers(usual_level, kinds[torch.randint(len(kinds), (epochs,))])
        size = rng.uniform(-6, 8) if replaces_eeg else rng.uniform(0.5, 2.5) + rng.exponential(1.5)
        power *= (size + rng.uniform(0, 1.2) * torch.randn(epochs, 1, 1)).exp()
        if replaces_eeg:
            return power
        power *= (0.4 * _draw_band_curve()).exp()
        if rng.random() < 0.3:  # A fault may have the spectrum of EEG, without its time course.
            shuffled = eeg[torch.randint(EXAMPLE_EPOCHS, (epochs, FRAMES)), torch.arange(FRAMES)]
            power += shuffled * (size - 1 + 0.5 * _draw_band_curve()).exp()
        return power

    def _draw_log_gains(self) -> Tensor:
        """Return gains [epoch, 1, 1] in nats of power, at times with a step or a quiet start."""
        rng = self._rng
        deviation = 3 if rng.random() < 0.05 else 0.4
        gains = torch.full((EXAMPLE_EPOCHS, 1, 1), rng.normal(0, deviation))
        if rng.random() > _SHARE_WITH_GAIN_CHANGE:
            return gains
        if rng.random() < 0.3:
            gains[: rng.integers(EXAMPLE_EPOCHS // 4)] -= rng.uniform(1, 6)
        else:
            start = rng.integers(EXAMPLE_EPOCHS)
            stop = rng.choice([EXAMPLE_EPOCHS, rng.integers(start, EXAMPLE_EPOCHS)])
            gains[start:stop] += rng.uniform(-3, 3)
        return gains


def _extend_and_smooth_spectrum(power: Tensor) -> Tensor:
    """Return `power` with its highest bands extrapolated, and smoothed across the bands."""
    density = power / _WIDTHS
    first = _FIRST_HIGH_BAND
    slope = (_EDGES[first:-1] / _EDGES[first - 1]) ** -(3 * torch.rand(()))
    density[..., first:] = density[..., first:].maximum(density[..., first - 1, None] * slope)
    means = density.mean(1, keepdim=True).log()
    smooth = means.clone()
    smooth[..., 1:-1] = (means[..., :-2] + means[..., 1:-1] + means[..., 2:]) / 3
    return density * (smooth - means).exp() * _WIDTHS


def _draw_artefact_ids(count: int) -> Tensor:
    """Return random integers, each of which selects one artefact in `artefact_powers`."""
    return torch.randint(2**30, (count,))


def _draw_fluctuations() -> Tensor:
    """Return normal log sizes [epoch, frame, 1] that vary between epochs and within them."""
    return torch.randn(EXAMPLE_EPOCHS, 1, 1) + torch.randn(EXAMPLE_EPOCHS, FRAMES, 1)


def _draw_band_curve() -> Tensor:
    """Return a random curve [band] that is smooth across the bands and of about unit size."""
    knots = torch.randn(1, 1, 5)
    return interpolate(knots, len(_WIDTHS), mode="linear", align_corners=True).flatten()
