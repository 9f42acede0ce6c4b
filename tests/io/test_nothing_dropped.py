"""Whatever a user names is used, reported or refused."""

import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stgraph_kd import InputError, InputWarning
from stgraph_kd.io import find_nights, read_hypnogram
from stgraph_kd.io.cohorts.discovery import find_sources
from stgraph_kd.io.hypnograms.labels import normalise_text
from stgraph_kd.io.montage import Montage
from stgraph_kd.io.signal_labels import interpret_label
from tests.io.files import STAGES, names, write_annotations, write_edf

HEADINGS = (
    "hypnogram", "hypnogram2", "Hypnogram 3", "labels", "scorer_2", "headband", "headband_path",
    "device", "companion", "psg", "path", "notes", "",
)  # fmt: skip
FILES = ("a.txt", "b.txt", "band.edf", "band.csv", "band.xdf", "scored.edf", "sub")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("named")
    for name in ("n.edf", "band.edf", "sub/other.edf"):
        write_edf(folder / name)
    for name in ("a.txt", "b.txt", "band.csv", "band.xdf"):
        (folder / name).write_text("\n".join(STAGES))
    write_annotations(folder / "scored.edf")
    return folder


columns = st.lists(st.tuples(st.sampled_from(HEADINGS), st.sampled_from(FILES)), max_size=4)


@settings(derandomize=True, database=None, max_examples=300, deadline=None)
@given(
    manifests=st.lists(columns, max_size=2),
    named=st.sets(st.sampled_from(["n.edf", "band.edf", "band.xdf", "scored.edf", "sub", "."])),
)
def test_every_named_file_and_column_is_used_or_reported(folder, manifests, named):
    paths = [folder / name for name in sorted(named)]
    for number, cells in enumerate(manifests):
        rows = zip(("recording", "n.edf"), *cells, strict=True)
        paths.append(folder / f"list{number}.tsv")
        paths[-1].write_text("\n".join(map("\t".join, rows)))
    try:
        found = find_sources(paths, coding=None, subject_pattern=None, scorer=1)
    except InputError:
        return
    said = " ".join(found.notes + found.remarks)
    used = {path.resolve() for source in found.sources for path in source.files}
    for name in named - {"sub", "."}:
        assert folder / name in used or name in said
    for cells in manifests:
        for heading, name in cells:
            assert folder / name in used or (normalise_text(heading) or "column") in said


def test_two_manifests_are_merged_or_refused(folder, tmp_path):
    def manifest(name, text):
        (tmp_path / name).write_text(text.replace("/", f"{folder}/"))
        return tmp_path / name

    first = manifest("1.csv", "recording,hypnogram,subject\n/n.edf,/a.txt,x")
    second = manifest("2.csv", "recording,headband,data split\n/n.edf,/band.edf,test")
    with warnings.catch_warnings():
        warnings.simplefilter("error", InputWarning)
        (night,) = find_nights([first, second])
    assert (night.hypnogram.name, night.companions[0].name, night.part) == (
        "a.txt",
        "band.edf",
        "test",
    )
    with pytest.raises(InputError, match=r"Two manifests list .*a\.txt .*b\.txt.*hypnogram2"):
        find_nights([first, manifest("3.csv", "recording,hypnogram\n/n.edf,/b.txt")])


def test_wsc_and_boas_as_they_are_published(tmp_path):
    write_edf(tmp_path / "wsc-visit2-10119-nsrr.edf")
    log = ["23:59:00.00\tSTART RECORDING", "23:59:00.00\tSTAGE - W", "23:59:30.00\tSTAGE - N1"]
    log += ["00:00:30.00\tPAUSED", "00:10:30.00\tRECORDING RESUMED", "00:10:30.00\tSTAGE - N2"]
    log += ["00:11:30.00\tSTAGE - R"]
    (tmp_path / "wsc-visit2-10119-nsrr.allscore.txt").write_text("\n".join(log))
    (night,) = find_nights(tmp_path)
    assert names(night.open().stages) == ["W", "N1", "N1", "N2", "N2", "REM"]
    assert interpret_label("cchin_l").name == "Chin"
    assert Montage("band", ("HB_1", "HB_2"), (256, 256), ("", "")).find("AF8").terms == ((1, 1),)
    events = tmp_path / "sub-1_events.tsv"
    events.write_text("onset\tduration\tstage\n0\t30\t1\n30\t30\t2")
    levels = '{"stage": {"Levels": {"1": {"Description": "Wake"}, "2": {"Description": "REM"}}}}'
    events.with_suffix(".json").write_text(levels)
    assert names(read_hypnogram(events).epochs()) == ["W", "REM"]
