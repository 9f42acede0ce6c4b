import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stgraph_kd import InputError, InputWarning
from stgraph_kd.io import find_nights
from stgraph_kd.io.cohorts.discovery import find_sources
from stgraph_kd.io.hypnograms.labels import normalise_text
from tests.helpers.edf import STAGES, subjects_of, write_annotations, write_edf, write_pairs

HEADINGS = (
    "hypnogram", "hypnogram2", "Hypnogram 3", "labels", "scorer_2", "headband", "headband_path",
    "device", "companion", "psg", "path", "notes", "",
)  # fmt: skip
FILES = ("a.txt", "b.txt", "band.edf", "band.csv", "band.xdf", "scored.edf", "sub")
columns = st.lists(st.tuples(st.sampled_from(HEADINGS), st.sampled_from(FILES)), max_size=4)


def test_a_manifest_row_that_begins_with_a_hash_is_a_night_if_its_file_is_there(features):
    (features / "s0.npz").rename(features / "#0.npz")
    rows = [
        "# Our cohort",
        "recording,subject",
        "#0.npz,a",
        "# second batch",
        "s1.npz,#2",
        "#s2.npz,c",
    ]
    (features / "manifest.csv").write_text("\n".join(rows))
    with pytest.warns(InputWarning, match="line 6: it begins with #"):
        assert [source.subject for source in find_nights(features)] == ["a", "#2"]
    (features / "manifest.csv").write_text("subject,recording\n#1,s1.npz\n#2,s2.npz\n")
    assert len(find_nights(features)) == 2


@pytest.mark.parametrize(
    "text",
    [
        "recording,hypnogram,subject\nin/a.edf,in/a.txt,Zoë\nin/b.edf,in/b.txt,Zoë\n",
        "Our cohort;;\r\n\r\nSubject ID;Recording;HYPNOGRAM\r\nZoë;in\\a.edf;in\\a.txt\r\n;;\r\n"
        " Zoë ;in/b.edf;in/b.txt",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
def test_manifests(tmp_path, text, encoding):
    write_pairs(tmp_path, "in/a", "in/b")
    (tmp_path / "nights.csv").write_bytes(text.encode(encoding))
    assert subjects_of(tmp_path / "nights.csv") == ["Zoë", "Zoë"]


def test_a_manifest_row_without_its_subject_is_refused(tmp_path):
    (tmp_path / "nights.csv").write_text("recording,subject\na.edf,1\nb.edf,\n")
    with pytest.raises(InputError, match="line 3"):
        find_nights(tmp_path / "nights.csv")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("named")
    for name in ("n.edf", "band.edf", "sub/other.edf"):
        write_edf(folder / name)
    for name in ("a.txt", "b.txt", "band.csv", "band.xdf"):
        (folder / name).write_text("\n".join(STAGES))
    write_annotations(folder / "scored.edf")
    return folder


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
