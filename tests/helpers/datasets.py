"""Prepared nights, and a comparison of the graphs that are made from them."""

import torch

from stgraph_kd.config import ReadingSettings
from stgraph_kd.data.prepare import prepare
from stgraph_kd.data.preprocessing import make_preprocessing
from stgraph_kd.io.cohorts.opening import open_cohort


def prepared(data, front="features", **options):
    cohort = open_cohort(data, ReadingSettings(**options))
    cohort.choose_channels(options.get("channels", ()))
    return prepare(cohort, [make_preprocessing(front)])


def assert_same_graphs(first, second):
    assert set(first.keys()) == set(second.keys())
    for key, value in first:
        torch.testing.assert_close(value, second[key], msg=key)
