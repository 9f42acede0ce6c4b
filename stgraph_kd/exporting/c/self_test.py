"""A made-up night that takes one student through every stage, and a chip can compute by itself.

It is a tone in each band. Only the tones' loudness changes from epoch to epoch, and that is found
by trying what the student answers. So it holds nobody's sleep.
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
_EPOCHS_OF_A_STAGE = 3
_TRIES = 150
# A student may give a stage only after certain others.
_LEAD_INS = (None, W, N2, None, W, REM)
_SURE_ENOUGH = 0.8
#: A loudness is stored as one byte: this many steps make a factor of e, and 0 is silence.
STEPS_IN_A_NAT = 16
_USUAL_STEP = 128
#: Steady tones are no EEG. So in each frame a tone takes another of these factors.
SWINGS = np.exp(np.linspace(-0.65, 0.45, 11))
FRAME_STRIDE = 5
TONE_STRIDE = 3
_KNOTS_HERTZ = (0.5, 2, 6, 10, 13, 20, 40)
# In nats of amplitude at those frequencies: roughly what each stage does to a spectrum.
_LOOKS = {
    W: (0.7, 0.5, 0.3, 0.8, 0.5, 0.9, 1.2),
    N1: (0.0, 0.0, 0.0, 0.2, 0.1, 0.4, 0.5),
    N2: (0.3, 0.5, 0.4, 0.4, 0.7, 0.2, 0.1),
    N3: (1.2, 1.3, 0.7, 0.5, 0.6, 0.0, 0.0),
    REM: (0.0, 0.0, 0.2, 0.1, 0.0, 0.3, 0.2),
}


class SelfTest(NamedTuple):
    #: [tone]
    hertz: NDArray[np.float64]
    phases: NDArray[np.float64]
    #: [epoch, tone], in steps.
    loudness: NDArray[np.int64]
    #: [channel]: microvolts at the step 0.
    gains: NDArray[np.float64]
    #: [epoch, stage]: what the ONNX file answers.
    probabilities: Samples

    @property
    def stages(self) -> list[int]:
        """Those that it reaches, with -1 for a silent epoch."""
        return sorted(set(most_likely(self.probabilities).tolist()))


class _Composer:
    def __init__(self, stager: Stager) -> None:
        edges = np.array(Spectrogram.EDGES)
        widths = np.diff(edges)
        self.hertz = edges[:-1] + np.minimum(widths / 2, 0.75) - 0.03
        self._rng = np.random.default_rng(0)
        self.phases = self._rng.uniform(0, 2 * np.pi, len(self.hertz))
        pink = np.sqrt(widths / (1 + self.hertz) ** 1.6)
        self._usual = _USUAL_STEP + STEPS_IN_A_NAT * np.log(pink)
        self.gains = np.ravel(stager.card.typical) / 12 * np.exp(-_USUAL_STEP / STEPS_IN_A_NAT)

    def tones(self, rate: float) -> NDArray[np.float64]:
        times = np.arange(round(EPOCH_SECONDS * rate)) / rate
        frames = (times * FRAMES / EPOCH_SECONDS + 1e-9).astype(int)
        places = FRAME_STRIDE * frames + TONE_STRIDE * np.arange(len(self.hertz))[:, None]
        waves = np.sin(2 * np.pi * np.outer(self.hertz, times) + self.phases[:, None])
        return waves * SWINGS[places % len(SWINGS)]

    def epoch(self, loudness: NDArray[np.int64], tones: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.outer(self.gains, (np.exp(loudness / STEPS_IN_A_NAT) * (loudness > 0)) @ tones)

    def find(
        self, stage: int, stream: Stream, lead_in: list[NDArray[np.int64]]
    ) -> tuple[NDArray[np.int64], Stream, float]:
        """Loudnesses that lead on to a stage, the stream after them, and its probability."""
        tones = self.tones(SFREQ)
        stream = copy.copy(stream)
        for row in lead_in:
            stream.push(self.epoch(row, tones))

        def tried(look: NDArray[np.float64]) -> tuple[NDArray[np.int64], Stream, float]:
            nats = np.interp(self.hertz, _KNOTS_HERTZ, look)
            loudness = np.round(self._usual + STEPS_IN_A_NAT * nats).astype(int).clip(1, 255)
            branch = copy.copy(stream)
            epoch = self.epoch(loudness, tones)
            answers = [branch.push(epoch)[1] for _ in range(_EPOCHS_OF_A_STAGE)]
            return loudness, branch, float(answers[-1][stage])

        look = np.array(_LOOKS[stage])
        best = tried(look)
        for _ in range(_TRIES):
            if best[2] > _SURE_ENOUGH:
                break
            other = (look + self._rng.normal(0, 0.25, len(look))).clip(-1.5, 2.5)
            if (found := tried(other))[2] > best[2]:
                best = found
                look = other
        return best


def compose_self_test(stager: Stager, rate: int) -> SelfTest:
    composer = _Composer(stager)
    stream = stager.stream_quietly(None)
    rows: list[NDArray[np.int64]] = []
    found: dict[int, NDArray[np.int64]] = {}
    for before in _LEAD_INS:
        for stage in [stage for stage in _ORDER if stage not in found]:
            lead_in = [found[before]] * _EPOCHS_OF_A_STAGE if before in found else []
            loudness, after, probability = composer.find(stage, stream, lead_in)
            if probability > 0.5 or not rows:
                rows += lead_in + [loudness] * _EPOCHS_OF_A_STAGE
                stream = after
            if probability > 0.5:
                found[stage] = loudness
    rows += [np.zeros_like(rows[0]), rows[0]]

    tones = composer.tones(rate)
    whole = stager.stream_quietly(rate)
    answers = [each for row in rows for each in whole.feed(composer.epoch(row, tones))]
    probabilities = np.array([each for _, each in answers + whole.close()])
    return SelfTest(composer.hertz, composer.phases, np.array(rows), composer.gains, probabilities)
