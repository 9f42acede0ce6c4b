"""The C export's self-test: a synthetic night that takes a student through every stage.

The signal is one tone in each frequency band, so a chip can compute it and it holds nobody's data.
Only the tones' loudness changes between epochs, and a random search finds a loudness for each
stage.
"""

import copy
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stgraph_kd.data.preprocessing import Spectrogram
from stgraph_kd.io.recordings.recording import Samples
from stgraph_kd.sleep import EPOCH_SECONDS, FRAMES, N1, N2, N3, REM, SFREQ, W, most_likely
from stgraph_kd.staging import Stager, Stream

_ORDER = (W, N2, N3, REM, N1)
_EPOCHS_PER_STAGE = 3
_MAX_TRIES = 150
# A student may give a stage only after certain others, so these are tried before it in turn.
_LEAD_INS = (None, W, N2, None, W, REM)
_TARGET_PROBABILITY = 0.8
#: A loudness is stored as one byte: this many steps make a factor of e, and 0 is silence.
STEPS_IN_A_NAT = 16
_USUAL_STEP = 128
#: Steady tones would be rejected as artefacts. So a tone takes another of these factors in each
#: frame, chosen by the two strides.
SWINGS = np.exp(np.linspace(-0.65, 0.45, 11))
FRAME_STRIDE = 5
TONE_STRIDE = 3
_KNOTS_HERTZ = (0.5, 2, 6, 10, 13, 20, 40)
# The search starts from these rough spectra of the stages, as log amplitudes at `_KNOTS_HERTZ`.
_STAGE_SPECTRA = {
    W: (0.7, 0.5, 0.3, 0.8, 0.5, 0.9, 1.2),
    N1: (0.0, 0.0, 0.0, 0.2, 0.1, 0.4, 0.5),
    N2: (0.3, 0.5, 0.4, 0.4, 0.7, 0.2, 0.1),
    N3: (1.2, 1.3, 0.7, 0.5, 0.6, 0.0, 0.0),
    REM: (0.0, 0.0, 0.2, 0.1, 0.0, 0.3, 0.2),
}


class SelfTest(NamedTuple):
    """The parameters of the synthetic night, and the probabilities that it must give."""

    #: The frequency and the starting phase of each tone.
    hertz: NDArray[np.float64]
    phases: NDArray[np.float64]
    #: The log amplitude [epoch, tone], in steps of 1 / `STEPS_IN_A_NAT`.
    loudness: NDArray[np.int64]
    #: For each channel, the microvolts of a tone at step 0.
    gains: NDArray[np.float64]
    #: The probabilities [epoch, stage] that the ONNX file gives.
    probabilities: Samples

    @property
    def stages(self) -> list[int]:
        """The stages that the night reaches, with -1 for a silent epoch."""
        return sorted(set(most_likely(self.probabilities).tolist()))


class _NightSynthesiser:
    """Makes epochs out of tones, and searches for a loudness that gives each stage."""

    def __init__(self, stager: Stager) -> None:
        edges = np.array(Spectrogram.EDGES)
        widths = np.diff(edges)
        self.hertz = edges[:-1] + np.minimum(widths / 2, 0.75) - 0.03
        self._rng = np.random.default_rng(0)
        self.phases = self._rng.uniform(0, 2 * np.pi, len(self.hertz))
        pink = np.sqrt(widths / (1 + self.hertz) ** 1.6)
        self._usual_loudness = _USUAL_STEP + STEPS_IN_A_NAT * np.log(pink)
        self.gains = np.ravel(stager.card.typical) / 12 * np.exp(-_USUAL_STEP / STEPS_IN_A_NAT)

    def tones(self, rate: float) -> NDArray[np.float64]:
        """Return one epoch's tones [tone, sample] at a sampling rate, without their loudness."""
        times = np.arange(round(EPOCH_SECONDS * rate)) / rate
        frames = (times * FRAMES / EPOCH_SECONDS + 1e-9).astype(int)
        swing_index = FRAME_STRIDE * frames + TONE_STRIDE * np.arange(len(self.hertz))[:, None]
        waves = np.sin(2 * np.pi * np.outer(self.hertz, times) + self.phases[:, None])
        return waves * SWINGS[swing_index % len(SWINGS)]

    def epoch(self, loudness: NDArray[np.int64], tones: NDArray[np.float64]) -> NDArray[np.float64]:
        """Mix the tones at a loudness [tone] into microvolts [channel, sample]."""
        amplitudes = np.where(loudness > 0, np.exp(loudness / STEPS_IN_A_NAT), 0)
        return np.outer(self.gains, amplitudes @ tones)

    def find_loudness(
        self, stage: int, stream: Stream, lead_in: list[NDArray[np.int64]]
    ) -> tuple[NDArray[np.int64], Stream, float]:
        """Return the best loudness found for a stage, the stream after it, and the probability."""
        tones = self.tones(SFREQ)
        stream = copy.copy(stream)
        for row in lead_in:
            stream.push(self.epoch(row, tones))

        def try_spectrum(spectrum: NDArray[np.float64]) -> tuple[NDArray[np.int64], Stream, float]:
            nats = np.interp(self.hertz, _KNOTS_HERTZ, spectrum)
            loudness = (
                np.round(self._usual_loudness + STEPS_IN_A_NAT * nats).astype(int).clip(1, 255)
            )
            branch = copy.copy(stream)
            epoch = self.epoch(loudness, tones)
            probabilities = [branch.push(epoch)[1] for _ in range(_EPOCHS_PER_STAGE)]
            return loudness, branch, float(probabilities[-1][stage])

        spectrum = np.array(_STAGE_SPECTRA[stage])
        best = try_spectrum(spectrum)
        for _ in range(_MAX_TRIES):
            if best[2] > _TARGET_PROBABILITY:
                break
            candidate = (spectrum + self._rng.normal(0, 0.25, len(spectrum))).clip(-1.5, 2.5)
            attempt = try_spectrum(candidate)
            if attempt[2] > best[2]:
                best = attempt
                spectrum = candidate
        return best


def compose_self_test(stager: Stager, rate: int) -> SelfTest:
    """Return a self-test for a device at `rate`, with as many stages as the search reaches."""
    synthesiser = _NightSynthesiser(stager)
    stream = stager.stream_quietly(None)
    rows: list[NDArray[np.int64]] = []
    loudness_by_stage: dict[int, NDArray[np.int64]] = {}
    for before in _LEAD_INS:
        for stage in [stage for stage in _ORDER if stage not in loudness_by_stage]:
            lead_in = (
                [loudness_by_stage[before]] * _EPOCHS_PER_STAGE
                if before in loudness_by_stage
                else []
            )
            loudness, stream_after, probability = synthesiser.find_loudness(stage, stream, lead_in)
            if probability > 0.5 or not rows:
                rows += lead_in + [loudness] * _EPOCHS_PER_STAGE
                stream = stream_after
            if probability > 0.5:
                loudness_by_stage[stage] = loudness
    # The night ends with a silent epoch, and one that shows the recovery from it.
    rows += [np.zeros_like(rows[0]), rows[0]]

    tones = synthesiser.tones(rate)
    stream = stager.stream_quietly(rate)
    staged = [epoch for row in rows for epoch in stream.feed(synthesiser.epoch(row, tones))]
    probabilities = np.array([row for _, row in staged + stream.close()])
    return SelfTest(
        synthesiser.hertz, synthesiser.phases, np.array(rows), synthesiser.gains, probabilities
    )
