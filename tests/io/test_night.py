"""Intact input gives its stages. Damaged or awkward input gives a result or an InputError."""

import json
import os
import warnings
from datetime import datetime, timedelta

import edfio
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stgraph_kd import InputError, InputWarning
from stgraph_kd.io import find_nights, read_night
from tests.helpers.edf import STAGES, annotations, heard, names, sines, write_edf
from tests.helpers.hypnograms import EXPORTS
from tests.helpers.paths import SHARED

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 300))
seeded = settings(
    derandomize=True, database=None, max_examples=EXAMPLES, deadline=timedelta(seconds=20)
)
pieces = st.binary(min_size=1, max_size=3) | st.sampled_from(
    [
        b"0",
        b"-1",
        b"99999999",
        b"1e9",
        b"1e-9",
        b"nan",
        b"inf",
        b"\n",
        b",",
        b"\t",
        b'"',
        b":",
        b" " * 8,
    ]
)
INTACT = ([], None)
damage = st.just(INTACT) | st.tuples(
    st.lists(st.tuples(st.floats(0, 1), pieces), max_size=4), st.none() | st.floats(0, 1)
)
EVENTS = "".join(
    f"<ScoredEvent><EventConcept>Stage|{code}</EventConcept><Start>{30 * n}.0</Start>"
    "<Duration>30.0</Duration></ScoredEvent>"
    for n, code in enumerate((0, 1, 2, 3, 5, 2))
)
XML = f"<PSGAnnotation><EpochLength>30</EpochLength>{EVENTS}</PSGAnnotation>"
EXPECTED = SHARED / "data/awkward/expected.json"
CASES = json.loads(EXPECTED.read_text()) if EXPECTED.exists() else {"absent": None}
REASONS = {
    "zero_range": "calibrated",
    "duplicate_labels": "'#1' or '#2'",
    "html_as_edf": "web page",
    "pages_20s": "20-second",
    "labels_far_too_many": "206 labels",
    "ambiguous_4": "`coding`",
}


def damaged(content, how, within=None):
    content, (changes, kept) = bytearray(content), how
    for where, piece in changes:
        at = int(where * (within or len(content)))
        content[at : at + len(piece)] = piece
    return bytes(content[: None if kept is None else int(kept * len(content))])


def check(intact, *files):
    try:
        night = read_night(*files, coding="aasm")
    except InputError:
        assert not intact
        return
    assert len(night.signals) == len(night.stages) > 0
    assert np.isfinite(night.signals).all()
    assert set(night.stages) <= set(range(-1, 5))
    assert not intact or names(night.stages) == STAGES


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    path = tmp_path_factory.mktemp("damage") / "clean.edf"
    return write_edf(path, annotations=annotations(), data_record_duration=30)


@pytest.mark.filterwarnings("ignore::stgraph_kd.InputWarning")
@seeded
@given(how=damage, discontinuous=st.booleans(), within=st.sampled_from([256, 768, None]))
def test_edf(clean, how, discontinuous, within):
    content = clean.read_bytes().replace(b"EDF+C", b"EDF+D" if discontinuous else b"EDF+C")
    clean.with_name("a.edf").write_bytes(damaged(content, how, within))
    check(how == INTACT, clean.with_name("a.edf"))


@pytest.mark.filterwarnings("ignore::stgraph_kd.InputWarning")
@seeded
@given(
    how=damage,
    export=st.sampled_from(
        [*(("h.txt", t) for t in EXPORTS.values()), ("h.xml", XML), ("h.json", "[0,1,2,3,4,2]")]
    ),
)
def test_hypnograms(clean, how, export):
    clean.with_name(export[0]).write_bytes(damaged(export[1].encode(), how))
    check(how == INTACT, clean, clean.with_name(export[0]))


@pytest.mark.filterwarnings("ignore::stgraph_kd.InputWarning")
@seeded
@given(how=damage)
def test_manifests(clean, how):
    manifest = clean.with_name("nights.csv")
    manifest.write_bytes(damaged(b"recording,hypnogram,subject\nclean.edf,,1\n", how))
    try:
        lengths = [len(source.open().stages) for source in find_nights(manifest)]
    except InputError:
        assert how != INTACT
    else:
        assert set(lengths) == {6}


def test_flat_and_clipped_channels_are_doubted(tmp_path):
    options = {"physical_dimension": "uV", "physical_range": (-40, 40)}
    half_flat = sines(amplitude=30) * (np.arange(18000) < 9000)
    signals = [
        edfio.EdfSignal(sines().clip(-40, 40), 100, label="C3-M2", **options),
        edfio.EdfSignal(half_flat, 100, label="C4-M1", **options),
    ]
    edfio.Edf(signals).write(tmp_path / "a.edf")
    with pytest.warns(InputWarning) as doubts:
        read_night(tmp_path / "a.edf")
    assert "C3-M2 is clipped" in str(doubts[0].message)
    assert "C4-M1 is flat in 3 of 6" in str(doubts[1].message)


def calls(name, files):
    if name == "alias_variants":
        return [(file, None) for file in files]
    if name == "nsrr_xml":
        return [(files[0], file) for file in files[1:]]
    return [(files[0], files[1] if len(files) > 1 else None)]


@pytest.mark.parametrize("name", CASES)
def test_awkward_case_has_its_expected_outcome(shared, name):
    case = CASES[name]
    coding = "isruc" if name == "isruc_rec" else None
    for recording, hypnogram in calls(name, [shared / "awkward" / name / f for f in case["files"]]):
        if case["outcome"] == "refuse":
            with pytest.raises(InputError, match=REASONS[name]):
                read_night(recording, hypnogram)
            continue
        with warnings.catch_warnings(record=True) as doubts:
            warnings.simplefilter("always")
            night = read_night(recording, hypnogram, coding=coding)
        assert bool(doubts) == (case["outcome"] == "warn"), [str(d.message) for d in doubts]
        assert night.start == case["grid_start_s"]
        assert len(night.signals) == len(case["stages"])
        if hypnogram:
            assert names(night.stages) == case["stages"]
        stages, amplitudes = heard(night)
        scored = [i for i, stage in enumerate(case["stages"]) if stage != "?"]
        assert [stages[i] for i in scored] == [case["stages"][i] for i in scored]
        assert amplitudes[scored] == pytest.approx(5e-5 if name == "unit_wrong" else 50, rel=0.02)
        if "start" in case:
            assert night.clock == datetime.fromisoformat(case["start"])


def test_awkward_details(shared):
    awkward = shared / "awkward"
    plain = read_night(awkward / "plain/a.edf").signals
    assert np.allclose(read_night(awkward / "inverted_range/a.edf").signals, plain, atol=0.05)
    assert read_night(awkward / "alias_variants/c.edf").channels == ("C3-M2",)
    assert names(read_night(awkward / "latin1_notes/a.edf").stages) == CASES["plain"]["stages"]
    alone = read_night(awkward / "mixed_rates/a.edf", channels=["C3-M2"]).signals[:, 0]
    assert np.array_equal(read_night(awkward / "mixed_rates/a.edf").signals[:, 0], alone)
    assert read_night(awkward / "duplicate_labels/a.edf", channels=["C3-M2=#2"]).channels == (
        "C3-M2",
    )
    with pytest.raises(InputError, match="1 Hz"):
        read_night(awkward / "record_30s/a.edf", channels=["Chin"])
    with pytest.raises(InputError, match="calibrated"):
        read_night(awkward / "dead_spare_channel/a.edf", channels=["-"])
    (pair,) = find_nights(awkward / "sleep_edf_pair")
    assert (pair.subject, pair.hypnogram.name) == ("SC00", "SC4001EC-Hypnogram.edf")
