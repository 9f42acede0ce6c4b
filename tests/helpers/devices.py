"""A causal student, and the samples of a device streamed through it."""

import shutil

import numpy as np
import pytest
import soxr

import stgraph_kd
from stgraph_kd.staging import Stager

needs_gcc = pytest.mark.skipif(not shutil.which("gcc"), reason="there is no gcc")


def causal_run(cohort, run, out, channels):
    stgraph_kd.train(
        cohort, out, teacher=run, causal=True, student_channels=channels, passes=60, report=False
    )
    return out


def at_rate(signals, rate):
    return np.ascontiguousarray(soxr.resample(signals.T, 100, rate).T)


def streamed(model, samples, rate, cuts=()):
    stream = Stager(model).stream(rate)
    epochs = [each for chunk in np.split(samples, cuts, 1) for each in stream.feed(chunk)]
    return np.array([probabilities for _, probabilities in epochs + stream.close()])
