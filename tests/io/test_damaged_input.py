"""Changed or truncated input gives a result or an InputError. Intact input gives its stages."""

import os
from datetime import timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stgraph_kd import InputError
from stgraph_kd.io import find_nights, read_night
from tests.io.files import STAGES, annotations, names, write_edf
from tests.io.test_hypnograms import EXPORTS

pytestmark = pytest.mark.filterwarnings("ignore::stgraph_kd.InputWarning")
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


@seeded
@given(how=damage, discontinuous=st.booleans(), within=st.sampled_from([256, 768, None]))
def test_edf(clean, how, discontinuous, within):
    content = clean.read_bytes().replace(b"EDF+C", b"EDF+D" if discontinuous else b"EDF+C")
    clean.with_name("a.edf").write_bytes(damaged(content, how, within))
    check(how == INTACT, clean.with_name("a.edf"))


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
