import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import stgraph_kd
from stgraph_kd import cache
from tests.helpers.datasets import prepared
from tests.helpers.nights import CHANNELS, edit_night


def test_the_cache_is_keyed_by_content_and_mends_itself(features, tmp_path, monkeypatch):
    # It clears the cache, and other tests still read from the shared one.
    monkeypatch.setenv("STGRAPH_KD_CACHE", str(tmp_path / "cache"))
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


def test_clearing_the_cache_deletes_only_its_own_files(features, tmp_path, monkeypatch):
    monkeypatch.setenv("STGRAPH_KD_CACHE", str(tmp_path))
    stgraph_kd.inspect(features)
    mine = {tmp_path / "prepared" / name for name in ("a.npy", "b.json", f"{'0' * 32}.npy")}
    for path in mine:
        path.write_text("mine")
    assert cache.cache_files()
    cache.clear_cache()
    assert set((tmp_path / "prepared").iterdir()) == mine
