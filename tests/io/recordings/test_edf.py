from unittest.mock import Mock

import edfio
import numpy as np
import pytest

from stgraph_kd import InputError
from stgraph_kd.io import read_night
from stgraph_kd.io.night import open_night
from tests.helpers.edf import STAGES, heard, sines, write_edf


def test_a_wide_file_is_mapped_once_and_gives_what_narrow_readings_give(tmp_path, monkeypatch):
    labels = [f"{row}{place}-M2" for row in ("F", "FC", "C", "P") for place in range(1, 7)]
    # Long enough for a second load, from the middle of the file.
    stages = list(np.random.default_rng(0).choice(STAGES, 150))
    path = write_edf(tmp_path / "wide.edf", labels, stages)
    narrow = [read_night(path, channels=labels[first : first + 8]).signals for first in (0, 8, 16)]
    opened = open_night(path, labelled=False)
    picks = opened.pick(labels)
    maps = Mock(wraps=np.memmap)
    monkeypatch.setattr(np, "memmap", maps)
    pieces = [piece.signals for piece in opened.read_in_pieces(picks, 16)]
    parts = [night.signals for _, night in opened.read_channel_groups(picks)]
    assert maps.call_count == 2
    np.testing.assert_array_equal(np.concatenate(pieces), np.hstack(narrow))
    np.testing.assert_array_equal(np.hstack(parts), np.hstack(narrow))


@pytest.mark.parametrize(
    ("at", "text", "reason"), [(236, b"99999999", "limit is 7"), (252, b"9999", "9999 signals")]
)
def test_limits_are_checked_from_the_header(tmp_path, at, text, reason):
    content = bytearray(write_edf(tmp_path / "a.edf").read_bytes())
    content[at : at + len(text)] = text
    (tmp_path / "a.edf").write_bytes(content)
    with pytest.raises(InputError, match=reason):
        read_night(tmp_path / "a.edf")


def test_padding_after_the_last_record_and_a_misnamed_bdf(tmp_path):
    path = write_edf(tmp_path / "a.edf")
    path.write_bytes(path.read_bytes() + bytes(300))
    assert heard(read_night(path))[0] == STAGES
    edfio.Bdf(
        [
            edfio.BdfSignal(
                sines(), 100, label="C3-M2", physical_dimension="uV", physical_range=(-99, 99)
            )
        ]
    ).write(path)
    assert np.allclose(read_night(path).signals.ravel(), sines(), atol=1e-3)
