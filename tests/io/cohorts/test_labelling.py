"""Whose each label is, a scorer's or a model's."""

import csv
import shutil

import edfio
import numpy as np
import openpyxl
import pytest

import stgraph_kd
from stgraph_kd import InputError, inspect
from stgraph_kd.config import ExternalTeacherSettings, ReadingSettings
from stgraph_kd.io.cohorts.opening import open_inputs
from stgraph_kd.sleep import STAGES, one_hot
from stgraph_kd.staging import Staging
from tests.helpers.edf import CLOCK, annotations, names, write_edf
from tests.helpers.hypnograms import edit_table

MODEL = np.array([0, 1, 2, 3, 4, 2] * 4)


def staging(stages=MODEL):
    return Staging(stages, 0.1 + 0.5 * one_hot(stages), (), CLOCK, slice(0, len(stages)))


def review(rows):
    rows[2]["stage"] = "REM"
    rows[9]["checked"] = "✓"
    rows[10]["checked"] = "no"
    rows[15]["stage"] = "?"


@pytest.fixture
def table(tmp_path):
    """Beside its recording."""
    write_edf(tmp_path / "n.edf", stages=names(MODEL))
    (tmp_path / "n.csv").write_bytes(staging().as_csv())
    return tmp_path / "n.csv"


def opened(folder, **external):
    cohort = open_inputs(
        folder, ReadingSettings(subject_pattern="(n)"), external=ExternalTeacherSettings(**external)
    ).labelled
    cohort.report_problems()
    return cohort.nights[0]


def scorers_epochs(night):
    return {int(epoch): STAGES[night.stages[epoch]] for epoch in np.flatnonzero(night.by_scorer)}


def as_german_sorted_sheet(path):
    header, *rows = csv.reader(path.open())
    rows = [[cell.replace(".", ",")[:4] if cell[:2] == "0." else cell for cell in r] for r in rows]
    lines = [header, *sorted(rows, key=lambda row: row[2])]
    path.write_text("\r\n".join(map(";".join, lines)).upper(), "utf-8-sig")


def as_workbook(path):
    book = openpyxl.Workbook()
    for row in csv.reader(path.open()):
        book.active.append([float(cell) if cell[:2] == "0." else cell for cell in row])
    book.save(path.with_suffix(".xlsx"))
    path.write_bytes(staging().as_csv())


def as_copy(name):
    def save(path):
        path.rename(path.with_name(name))
        path.write_bytes(staging().as_csv())

    return save


def as_filtered_workbook(path):
    lines = path.read_text().splitlines()
    path.write_text("\n".join(lines[number] for number in (0, 3, 10, 11, 16)))
    as_workbook(path)


def with_heading(old, new):
    return lambda path: path.write_text(path.read_text().replace(old, new, 1))


@pytest.mark.parametrize(
    "save",
    [
        lambda _: None,
        as_german_sorted_sheet,
        as_workbook,
        as_filtered_workbook,
        *map(as_copy, ("n_corrected.csv", "n (1).csv", "n - Copy.csv")),
        with_heading("checked", "Checked?"),
        with_heading("stage", "Stadium"),
        with_heading("stage", "corrected stage"),
    ],
)
def test_changed_and_checked_stages_are_the_scorers_and_no_others(table, save):
    edit_table(table, review)
    save(table)
    night = opened(table.parent)
    assert scorers_epochs(night) == {2: "REM", 9: "N3"}
    assert np.flatnonzero(~night.pseudo_labels.any(1)).tolist() == [15]
    assert not night.is_scored


@pytest.mark.parametrize("unticked", ["☐", "FALSO", "ONWAAR", "not checked", "todo", "\u2013"])
def test_a_mark_that_says_no_is_no_tick(table, unticked):
    def mark(rows):
        for row in rows:
            row["checked"] = unticked
        rows[9]["checked"] = "J.K."

    edit_table(table, mark)
    assert scorers_epochs(opened(table.parent)) == {9: "N3"}


@pytest.mark.parametrize(
    ("heading", "cell", "message"),
    [("checked", "later", "Write x where"), ("corrected", "REM", "into its own column")],
)
def test_a_mark_or_column_that_may_mean_either_is_refused(table, heading, cell, message):
    edit_table(table, lambda rows: rows[2].update(checked=cell))
    with_heading("checked", heading)(table)
    with pytest.raises(InputError, match=message):
        opened(table.parent)


def test_a_table_cut_down_to_its_marks_is_still_a_models(table):
    def cut_down(rows):
        review(rows)
        rows[:] = [{k: row[k] for k in ("epoch", "onset", "stage", "checked")} for row in rows]

    edit_table(table, cut_down)
    assert scorers_epochs(opened(table.parent)) == {9: "N3"}


@pytest.mark.parametrize("name", ["n_by_anna.csv", "n.ods"])
def test_a_copy_that_is_not_read_is_named(table, name):
    (table.parent / "tables").mkdir()
    shutil.copy(table, table.parent / "tables" / name)
    table.rename(table.parent / "tables/n.csv")
    with pytest.warns(stgraph_kd.InputWarning, match=f"{name} in tables is not read"):
        opened(table.parent, teacher_outputs=(table.parent / "tables",))


def test_an_unmarked_change_in_another_stagers_table_is_named(table):
    rows = [f"{STAGES[code]},{','.join(map(str, np.eye(5)[code]))}" for code in MODEL]
    rows[0] = "REM" + rows[0][1:]
    table.write_text("\n".join(["final_stage,W,N1,N2,N3,REM", *rows]))
    with pytest.warns(stgraph_kd.InputWarning, match="1 stages in n.csv are not its likeliest"):
        assert not opened(table.parent, teacher_outputs=(table.parent,)).by_scorer.any()


def change_in_edf(path):
    path.write_bytes(staging().as_edf())
    edf = edfio.read_edf(path)
    changed = [a._replace(text="Sleep stage W") if a.onset == 90 else a for a in edf.annotations]
    edfio.Edf([], recording=edf.recording, starttime=edf.starttime, annotations=changed).write(path)


def test_a_stage_changed_in_the_edf_file_is_the_scorers(table):
    change_in_edf(table.with_suffix(".predicted.edf"))
    assert scorers_epochs(opened(table.parent)) == {3: "W"}
    (table.parent / "m.tsv").write_text("recording\thypnogram\nn.edf\tn.csv")
    assert scorers_epochs(opened(table.parent / "m.tsv")) == {3: "W"}
    edit_table(table, lambda rows: rows[3].update(stage="?"))
    with pytest.raises(InputError, match=r"Epoch 3 is \? in .*n\.csv, and W in another"):
        opened(table.parent)
    edit_table(table, lambda rows: rows[3].update(stage="N1"))
    with pytest.raises(InputError, match=r"Epoch 3 is corrected to N1 in .*n\.csv and to W in"):
        opened(table.parent)
    table.unlink()
    with pytest.raises(InputError, match="has been changed, and only the CSV"):
        opened(table.parent)


def test_corrections_beside_an_unlabelled_night_are_used_too(table):
    edit_table(table, review)
    other = write_edf(table.parent / "sub/m.edf", ["C4-M1"], annotations=annotations())
    reading = ReadingSettings(subject_pattern="(.+)")
    (night,) = open_inputs(other, reading, unlabelled=table.with_suffix(".edf")).unlabelled.nights
    assert scorers_epochs(night) == {2: "REM", 9: "N3"}


def test_a_table_that_lost_its_probabilities_is_refused(table):
    def drop(rows):
        for row in rows:
            for heading in ("checked", *(f"p_{stage}" for stage in STAGES)):
                del row[heading]

    edit_table(table, drop)
    with pytest.raises(InputError, match="has lost its probabilities"):
        opened(table.parent)


def test_only_a_night_that_is_checked_throughout_can_be_tested_against(table):
    with pytest.raises(InputError, match=r"n\.csv holds a model's stages"):
        opened(table.parent)
    edit_table(table, lambda rows: [row.update(checked="x") for row in rows[:-1]])
    assert not opened(table.parent).is_scored
    edit_table(table, lambda rows: [row.update(checked="x") for row in rows])
    assert opened(table.parent).is_scored


@pytest.mark.parametrize(
    ("name", "head", "row"),
    [
        ("n.csv", "Hypnogram of n\nEpoch,Time,Stage", "{i},{s}.0,{code}"),
        ("n.tsv", "init_sec\tduration_sec\tstage", "{s}\t30\t{stage}"),
        ("n.txt", "EPOCH=30.0s\nSTART=1970/01/01-00:00:00", "{stage}"),
        ("n.ids", "", "{s},30,{stage}"),
        ("n.csv", "Epoch,YASA", "{i},{stage}"),
        ("n.txt", "# Automatic sleep staging", "{stage}"),
        ("n.txt", "# Autoscored, not manually corrected", "{stage}"),
        ("n.txt", "# Autoscored\n# Reviewed: no", "{stage}"),
        ("n.csv", "epoch,stage_uncorrected", "{i},{stage}"),
        ("n_pred.txt", "", "{stage}"),
    ],
)
def test_other_stagers_files_are_no_scorers_and_hide_none(tmp_path, name, head, row):
    write_edf(tmp_path / "n.edf", stages=names(MODEL))
    rows = [row.format(i=i, s=30 * i, code=c, stage=STAGES[c]) for i, c in enumerate(MODEL)]
    (tmp_path / name).write_text("\n".join([head, *rows]).strip())
    assert "only a model's stages" in str(inspect(tmp_path))
    night = opened(tmp_path, teacher_outputs=(tmp_path,))
    assert not night.by_scorer.any() and night.pseudo_labels.argmax(1).tolist() == MODEL.tolist()
    (tmp_path / "n_stages.csv").write_text("\n".join(names(MODEL[::-1])))
    assert opened(tmp_path).stages.tolist() == MODEL[::-1].tolist()


def test_a_title_that_says_a_scorer_corrected_them_is_believed(tmp_path):
    write_edf(tmp_path / "n.edf", stages=names(MODEL))
    lines = ["# Autoscored, then manually corrected", *names(MODEL)]
    (tmp_path / "n.txt").write_text("\n".join(lines))
    assert opened(tmp_path).is_scored
