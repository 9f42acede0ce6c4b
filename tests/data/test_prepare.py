import shutil

import numpy as np
import pytest

import stgraph_kd
from stgraph_kd import InputError, InputWarning
from tests.helpers.datasets import prepared
from tests.helpers.edf import write_annotations, write_edf
from tests.helpers.nights import CHANNELS, edit_night


def test_all_bad_nights_are_reported_at_once_and_skipped_only_on_request(features):
    (features / "s1.npz").write_text("damaged")
    edit_night(features / "s2.npz", features=lambda x: x * np.nan)
    with pytest.raises(
        InputError, match=r"(?s)2 of 6 nights.*s1\.npz.*s2\.npz holds NaN.*skip_bad=True"
    ):
        prepared(features)
    with pytest.warns(InputWarning, match="Skipped"):
        assert len(prepared(features, skip_bad=True)) == 4


def test_a_renamed_copy_is_used_once(features):
    edit_night(shutil.copy(features / "s0.npz", features / "t0.npz"), subject=lambda _: "other")
    with pytest.warns(InputWarning, match="is a copy"):
        assert len(prepared(features)) == 6


def test_channels_that_some_nights_lack_are_left_out_and_named(features):
    edit_night(features / "s3.npz", features=lambda x: x[:, :3], channels=lambda names: names[:3])
    with pytest.warns(InputWarning, match="left out.*E1-M2"):
        assert {night.channels for night in prepared(features)} == {CHANNELS[:3]}


def test_cassette_nights_are_trimmed_unless_told_otherwise(tmp_path):
    stages = ["W"] * 70 + ["N2"] * 3 + ["W"] * 65
    write_edf(tmp_path / "SC4001E0-PSG.edf", stages=stages)
    write_annotations(tmp_path / "SC4001EC-Hypnogram.edf", stages)
    assert prepared(tmp_path, "signals")[0].kept == slice(10, 133)
    assert len(prepared(tmp_path, "signals", trim_wake=np.inf, drop_last=8)[0]) == 130
    assert "trimmed to 30 minutes" in str(stgraph_kd.inspect(tmp_path))
