import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
import torch
from scipy.signal import periodogram
from scipy.signal.windows import tukey
from torch_geometric.data import Batch
from torch_geometric.loader import DataLoader

import stgraph_kd
from stgraph_kd import InputError, InputWarning, cache
from stgraph_kd.config import ReadingSettings
from stgraph_kd.data import (
    NearestChannels,
    SleepDataset,
    SleepGraph,
    SleepLoader,
    night_graphs,
    to_dense,
)
from stgraph_kd.data.augmentation import drop_channels
from stgraph_kd.data.prepare import prepare
from stgraph_kd.data.preprocessing import Spectrogram, make_preprocessing
from stgraph_kd.data.splits import split_subjects
from stgraph_kd.data.windows import Window
from stgraph_kd.io import read_night
from stgraph_kd.io.cohorts.opening import open_cohort
from stgraph_kd.io.recordings.signals import epoch_peak_to_peak
from stgraph_kd.nn import ChannelPooling, DenseSpatioTemporalBlock, SpatioTemporalBlock
from stgraph_kd.sleep import FLAT_MICROVOLTS
from tests.conftest import CHANNELS, edit_night, write_features
from tests.io.files import write_annotations, write_edf


def prepared(data, front="features", **options):
    cohort = open_cohort(data, ReadingSettings(**options))
    cohort.choose_channels(options.get("channels", ()))
    return prepare(cohort, [make_preprocessing(front)])


def assert_same_graphs(first, second):
    assert set(first.keys()) == set(second.keys())
    for key, value in first:
        torch.testing.assert_close(value, second[key], msg=key)


@pytest.mark.parametrize("transform", [None, NearestChannels(2)])
def test_our_loader_yields_the_batches_of_pygs(cohort, transform):
    dataset = SleepDataset(cohort, 50, transform=transform)
    assert len(dataset) == 18 and len(SleepLoader(dataset, 4)) == 5
    for ours, theirs in zip(SleepLoader(dataset, 4), DataLoader(dataset, 4), strict=True):
        assert isinstance(ours, Batch)
        assert_same_graphs(ours, theirs)
        assert_same_graphs(ours[1], theirs[1])


def test_a_datasets_graphs_are_those_of_the_night_read_by_itself(cohort):
    night = read_night(cohort / "sim0-001.edf", cohort / "sim0-001.txt")
    dataset = SleepDataset(cohort, 50)
    for index, graph in enumerate(night_graphs(night, 50, Spectrogram())):
        assert_same_graphs(dataset[index], graph)


def test_a_dataset_splits_by_subject_and_a_shuffled_loader_loses_nothing(features):
    parts = SleepDataset(features, 30).split(seed=3)
    people = [set(part.subjects) for part in parts]
    assert list(map(len, people)) == [4, 1, 1] and len(set.union(*people)) == 6
    ordered, shuffled = (
        torch.cat([batch.x for batch in SleepLoader(parts[0], 3, shuffle)])
        for shuffle in (False, True)
    )
    assert not ordered.equal(shuffled) and ordered.sort(0)[0].equal(shuffled.sort(0)[0])


def test_a_channel_that_a_night_lacks_is_a_node_that_is_not_present(features, tmp_path):
    other = write_features(tmp_path / "other", 1, channels=["Cz", "C3-M2"], seed=1, prefix="t")
    dataset = SleepDataset([features, other], 100)
    assert dataset.channels == (*CHANNELS, "Cz")
    last = to_dense(dataset[-1])
    assert last.mask.all(1).tolist() == [[False, True, False, False, True]]
    assert np.allclose(last.x[0, :, [4, 1]], np.load(other / "t0.npz")["features"])


def test_epoch_index_pools_each_epoch_of_a_batch_and_epoch_is_refused():
    graphs = [SleepGraph.from_epochs(torch.randn(n, 4, 3), CHANNELS) for n in (3, 2)]
    batch, pooling = Batch.from_data_list(graphs), ChannelPooling(3)
    torch.testing.assert_close(
        pooling(batch.x, batch.epoch_index), torch.cat([pooling(g.x, g.epoch) for g in graphs])
    )
    with pytest.raises(ValueError, match="epoch_index"):
        pooling(batch.x, batch.epoch)


@pytest.mark.parametrize(("start", "first"), [(0, 0), (1, 0), (40, 38), (95, 91)])
def test_context_is_real_epochs_without_labels(features, start, first):
    dataset = SleepDataset(features)
    night = dataset.windows[0].night
    batch = to_dense(dataset.collate([Window(night, start, start + 5, context=2)]))
    assert np.array_equal(batch.x[0], night.values("features")[first : first + 9])
    assert batch.y[~batch.is_context].tolist() == night.stages[start : start + 5].tolist()
    assert (batch.y[batch.is_context] == -1).all()


def test_channels_of_unknown_place_are_thinned_too():
    graph = SleepGraph.from_epochs(torch.zeros(1, 40, 1), [f"EEG {n:03d}" for n in range(40)])
    source, target = NearestChannels(4)(graph).edge_index
    assert source[target == 20].tolist() == [18, 19, 20, 21, 22] and len(source) == 40 * 5


def test_reading_and_the_exported_graph_call_the_same_epochs_flat():
    signals = torch.randn(200, 2, 3000) * torch.linspace(0, 0.14, 200)[:, None, None]
    signals[..., :100] = 50
    live = make_preprocessing("signals").present(signals).numpy()
    assert 0.3 < live.mean() < 0.7
    assert np.array_equal(live, epoch_peak_to_peak(signals.numpy()) >= FLAT_MICROVOLTS)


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
    frames = signal.reshape(15, 200)
    window = tukey(401, 0.5)[1::2]
    hertz, density = periodogram(frames.numpy(), 100, window)
    bands = [(low <= hertz) & (hertz < high) for low, high in pairwise(front.EDGES)]
    expected = density @ np.transpose(bands) / 2
    np.testing.assert_allclose(front(signal)[1:].exp(), expected + 1e-3, rtol=2e-3, atol=1e-3)
    np.testing.assert_allclose(front.band_power.factored(frames), expected, rtol=2e-3, atol=1e-3)
    torch.testing.assert_close(front(signal), front(signal - 300), atol=0.01, rtol=0)


def test_the_cache_is_keyed_by_content_and_mends_itself(features, tmp_path):
    first = prepared(features)[0]
    assert prepared(shutil.copytree(features, tmp_path / "moved"))[0].arrays == first.arrays
    assert prepared(features, channels=CHANNELS[:2])[0].arrays != first.arrays
    expected = first.values("features").copy()
    cache.close_maps()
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


def test_thinning_a_batch_thins_each_of_its_graphs():
    graphs = [SleepGraph.from_epochs(torch.randn(2, 4, 3), CHANNELS) for _ in range(3)]
    thin = NearestChannels(2)
    assert_same_graphs(
        thin(Batch.from_data_list(graphs)), Batch.from_data_list(list(map(thin, graphs)))
    )


def test_a_change_to_a_batch_reaches_no_other(cohort):
    def first_batch():
        return next(iter(SleepLoader(SleepDataset(cohort, 8), 2)))

    batch = first_batch()
    before = batch.clone()
    batch.pos *= 2
    batch.edge_index += 1
    assert first_batch().pos.equal(before.pos) and first_batch().edge_index.equal(before.edge_index)
