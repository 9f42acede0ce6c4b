import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from scipy.signal import periodogram
from torch_geometric.data import Batch
from torch_geometric.loader import DataLoader

import stgraph_kd
from stgraph_kd import InputError, InputWarning, cache
from stgraph_kd.config import Reading
from stgraph_kd.data import NearestChannels, SleepGraph, night_graphs, to_dense
from stgraph_kd.data.batches import View, Window, drop_channels
from stgraph_kd.data.fronts import Spectrogram, front_for
from stgraph_kd.data.prepare import prepare
from stgraph_kd.data.splits import split_subjects
from stgraph_kd.io import read_night
from stgraph_kd.io.cohorts.cohort import survey
from stgraph_kd.nn import DenseSpatioTemporalBlock, SpatioTemporalBlock
from tests.conftest import CHANNELS, edit_night
from tests.io.files import write_annotations, write_edf


def prepared(data, front="features", **options):
    found = survey(data, Reading(**options))
    found.choose_channels(options.get("channels", ()))
    return prepare(found, [front_for(front)])


def test_pygs_loader_and_the_fast_path_give_the_same_batch(cohort):
    night = prepared(cohort, "spectrogram")[0]
    graphs = night_graphs(
        read_night(night.source.recording, night.source.hypnogram), 50, Spectrogram()
    )
    (batch,) = DataLoader(graphs, batch_size=3)
    windows = [Window(night, 0, 50), Window(night, 50, 100), Window(night, 100, 120)]
    theirs, ours = to_dense(batch), View("spectrogram", CHANNELS).gather(windows)
    for field in ("x", "mask", "lengths", "y"):
        torch.testing.assert_close(getattr(theirs, field), getattr(ours, field))
    assert (theirs.montage == ours.montage).all()


def test_mixed_and_thinned_montages_batch_and_both_blocks_agree():
    torch.manual_seed(0)
    thinned = NearestChannels(1)(SleepGraph.from_epochs(torch.randn(5, 4, 3), CHANNELS))
    assert thinned.num_edges == 5 * 8
    batch = Batch.from_data_list(
        [thinned, SleepGraph.from_epochs(torch.randn(3, 2, 3), CHANNELS[:2])]
    )
    sparse, dense, sequences = (
        SpatioTemporalBlock(3, 6),
        DenseSpatioTemporalBlock(3, 6),
        to_dense(batch),
    )
    dense.load_state_dict(sparse.state_dict())
    torch.testing.assert_close(
        dense(sequences.x, sequences.mask, sequences.edge_mask)[sequences.mask],
        sparse(batch.x, batch.edge_index, batch.temporal_edge_index),
    )


def test_the_spectrogram_agrees_with_scipy():
    front, signal = Spectrogram(), 300 + 20 * torch.randn(3000)
    hertz, density = periodogram(signal.reshape(15, 200).numpy(), 100, front.window[:, 0].numpy())
    sigma = density[:, (hertz >= 12) & (hertz < 13)].sum(1) / 2
    assert front(signal)[1:, front.EDGES.index(12)].exp().numpy() == pytest.approx(
        sigma, rel=0.01, abs=0.01
    )
    torch.testing.assert_close(front(signal), front(signal - 300), atol=0.01, rtol=0)


def test_the_cache_is_keyed_by_content_and_mends_itself(features, tmp_path):
    first = prepared(features)[0]
    assert prepared(shutil.copytree(features, tmp_path / "moved"))[0].arrays == first.arrays
    assert prepared(features, channels=CHANNELS[:2])[0].arrays != first.arrays
    expected = first.values("features").copy()
    cache.mapped.cache_clear()
    first.arrays["features"].write_bytes(first.arrays["features"].read_bytes()[:500])
    with ThreadPoolExecutor(2) as pool:
        for nights in pool.map(prepared, [features] * 2):
            assert np.array_equal(nights[0].values("features"), expected)
    edit_night(features / "s0.npz", features=lambda x: x + 1)
    assert np.allclose(prepared(features)[0].values("features"), expected + 1, atol=1e-5)
    cache.clear_cache()
    assert not cache.cache_files()


def test_all_bad_nights_are_reported_at_once_and_skipped_only_on_request(features):
    (features / "s1.npz").write_text("damaged")
    edit_night(features / "s2.npz", features=lambda x: x * np.nan)
    with pytest.raises(
        InputError, match=r"(?s)2 of 6 nights.*s1\.npz.*s2\.npz holds NaN.*--skip-bad"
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


@pytest.mark.parametrize("folds", [1, 4])
def test_splits_keep_subjects_apart_and_cohorts_in_proportion(folds):
    cohorts = {f"{name}{number}": name for name in "ab" for number in range(12)}
    splits = split_subjects(cohorts, seed=1, test_share=0.25, validation_share=0.1, folds=folds)
    for split in splits:
        assert sorted(split.train + split.validation + split.test) == sorted(cohorts)
        assert sorted(subject[0] for subject in split.test) == list("aaabbb")
    assert len({subject for split in splits for subject in split.test}) == 6 * folds


def test_channel_dropout_leaves_a_live_channel_and_revives_none():
    torch.manual_seed(0)
    mask = torch.tensor([True, False, True, True]).expand(2000, 2, 4)
    kept = drop_channels(mask, 0.5)[:, 0]
    assert not kept[:, 1].any()
    assert (kept.sum(1).bincount() / 2000).tolist() == pytest.approx(
        [0, 1 / 3, 1 / 6, 1 / 2], abs=0.04
    )


def test_simulated_sleep_has_its_hallmarks(cohort):
    night = read_night(cohort / "sim0-001.edf", cohort / "sim0-001.txt")
    hertz, power = periodogram(night.signals, 100)

    def by_stage(channel, low, high):
        band = power[:, channel, (hertz >= low) & (hertz < high)].sum(1)
        return np.array([band[night.stages == stage].mean() for stage in range(5)])

    assert [
        by_stage(2, 8, 11).argmax(),
        by_stage(1, 12, 15).argmax(),
        by_stage(0, 0.5, 2).argmax(),
    ] == [0, 2, 3]
    coupling = [
        np.corrcoef(
            night.signals[night.stages == s, 0].ravel(), night.signals[night.stages == s, 2].ravel()
        )[0, 1]
        for s in (0, 3)
    ]
    assert coupling[1] > coupling[0] + 0.3
    assert np.mean(np.diff(night.stages) == 0) > 0.8
