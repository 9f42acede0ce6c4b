"""Whose each label is, and the loop in which a scorer corrects a model's tables."""

import csv
import shutil

import edfio
import numpy as np
import openpyxl
import pytest

import stgraph_kd
from stgraph_kd import InputError, evaluate, inspect, train
from stgraph_kd.config import ExternalTeacherSettings, ReadingSettings
from stgraph_kd.io.cohorts.opening import open_inputs
from stgraph_kd.runs import Predictions, load_history, open_run
from stgraph_kd.sleep import STAGES, one_hot
from stgraph_kd.staging import Staging
from stgraph_kd.training.corrections import (
    LabelledNight,
    correct_probabilities,
    with_implied_checks,
)
from tests.conftest import edit_night, write_features
from tests.io.files import CLOCK, annotations, names, write_edf

pytestmark = pytest.mark.usefixtures("no_report")
TINY = {"passes": 2, "method": "scratch", "student_width": 4}
MODEL = np.array([0, 1, 2, 3, 4, 2] * 4)


def staging(stages=MODEL):
    return Staging(stages, 0.1 + 0.5 * one_hot(stages), (), CLOCK, slice(0, len(stages)))


def edit_table(path, change):
    with path.open() as file:
        rows = [row | {"checked": ""} for row in csv.DictReader(file)]
    change(rows)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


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


@pytest.fixture(scope="module")
def loop(tmp_path_factory):
    """Scored nights, the same without labels, a refitted run, and its tables."""
    root = tmp_path_factory.mktemp("loop")
    scored = write_features(root / "scored")
    unscored = shutil.copytree(scored, root / "unscored")
    for path in unscored.iterdir():
        edit_night(path, stages=lambda stages: np.full_like(stages, "?"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("stgraph_kd.report.page.write_report", lambda *_: None)
        train(scored, root / "run", refit=True, **TINY | {"passes": 30})
    stgraph_kd.stage(root / "run", unscored, root / "staged")
    return root


def test_training_takes_the_scorers_word_and_calls_nothing_accuracy(loop, tmp_path, trainers):
    data = shutil.copytree(loop / "unscored", tmp_path / "data")
    for table in (loop / "staged").glob("s?.csv"):
        edit_table(shutil.copy(table, data / table.name), change_two)
    results = train(data, tmp_path / "again", **TINY)
    assert results["reference"] == "the staged tables, as corrected"
    assert "accuracy" not in results["student"]
    assert results["data"]["training_labels"] == {"scorer": 8, "model": 392}
    for night in trainers["student"][0].labelled:
        np.testing.assert_allclose(night.pseudo_labels[[7, 50]], one_hot(night.stages[[7, 50]]))
        assert night.by_scorer.sum() == 2
    run = open_run(tmp_path / "again")
    assert np.flatnonzero(Predictions.load(run).by_scorer).tolist() == [7, 50]
    # The tables' run has seen everybody, and passes that on.
    assert len(load_history(run).seen) == 6
    with pytest.raises(InputError, match="chosen for review are no test set"):
        evaluate(loop / "run", data)


def change_two(rows):
    for row in (rows[7], rows[50]):
        row["stage"] = "W" if row["stage"] != "W" else "N2"


def test_people_whom_the_tables_run_has_seen_are_not_tested(loop, tmp_path, monkeypatch):
    data = shutil.copytree(loop / "unscored", tmp_path / "data")
    for name in ("s0.npz", "s1.npz", "s2.npz"):
        shutil.copy(loop / "scored" / name, data)
    monkeypatch.setenv("STGRAPH_KD_CACHE", str(tmp_path / "another cache"))
    with pytest.raises(InputError, match="has seen every one of these subjects"):
        train(data, tmp_path / "a", teacher_outputs=[loop / "staged"], **TINY)
    moved = shutil.copytree(
        loop / "staged", tmp_path / "moved", ignore=shutil.ignore_patterns(".*")
    )
    with pytest.warns(stgraph_kd.InputWarning, match="The run that wrote .* is not found"):
        train(data, tmp_path / "b", teacher_outputs=[moved], **TINY)


def test_no_split_and_no_later_command_makes_a_stagers_file_a_scorers(loop, tmp_path):
    rows = [f"{loop}/unscored/s{n}.npz,{loop}/staged/s{n}.csv,train" for n in range(6)]
    (tmp_path / "m.csv").write_text("\n".join(["recording,hypnogram,split", *rows]))
    with pytest.raises(InputError, match="a model's stages"):
        evaluate(loop / "run", tmp_path / "m.csv")
    (tmp_path / "lists").mkdir()
    for path in (loop / "scored").iterdir():
        (tmp_path / f"lists/{path.stem}.txt").write_text("\n".join(np.load(path)["stages"]))
    train(loop / "unscored", tmp_path / "run", teacher_outputs=[tmp_path / "lists"], **TINY)
    rows = [f"{loop}/unscored/s{n}.npz,lists/s{n}.txt" for n in range(6)]
    (tmp_path / "m.csv").write_text("\n".join(["recording,hypnogram", *rows]))
    with pytest.raises(InputError, match="a model's stages"):
        evaluate(tmp_path / "run", tmp_path / "m.csv")


def test_a_hypnogram_of_scattered_epochs_is_no_test_set(loop, tmp_path):
    data = shutil.copytree(loop / "scored", tmp_path / "data")
    for path in data.iterdir():
        edit_night(path, stages=lambda stages: np.where(np.arange(100) % 7, "?", stages))
    with pytest.raises(InputError, match="only scattered epochs are scored"):
        train(data, tmp_path / "run", **TINY)
    assert "accuracy" in train(data, tmp_path / "run", trust_labels=True, **TINY)["student"]


def test_a_stager_teaches_the_part_of_a_night_that_is_not_scored(loop, tmp_path):
    data = shutil.copytree(loop / "scored", tmp_path / "data")
    (tmp_path / "lists").mkdir()
    for path in data.iterdir():
        (tmp_path / f"lists/{path.stem}.txt").write_text("\n".join(np.load(path)["stages"]))
        edit_night(path, stages=lambda stages: np.where(np.arange(100) < 60, stages, "?"))
    results = train(data, tmp_path / "run", teacher_outputs=[tmp_path / "lists"], **TINY)
    assert results["data"]["training_labels"] == {"scorer": 240, "model": 160}
    assert np.sum(results["student"]["confusion"]) == 60


def test_a_few_labels_mend_the_same_error_in_other_nights():
    rng = np.random.default_rng(0)
    truth = np.repeat(rng.integers(5, size=200), 3)
    features = 2 * one_hot(truth) + rng.normal(0, 0.5, (600, 5))
    takes_n1_for_n2 = 0.1 + 0.5 * one_hot(np.where(truth == 1, 2, truth))
    checked = one_hot(truth) * (rng.random((600, 1)) < 0.3)
    nights = [LabelledNight(takes_n1_for_n2, rows, features) for rows in (checked, 0 * checked)]
    assert np.mean(correct_probabilities(nights)[1].argmax(1) == truth) > 0.95


def test_changes_alone_do_not_teach_that_the_model_is_always_wrong():
    rng = np.random.default_rng(0)
    model = rng.integers(5, size=1000)
    truth = np.where(rng.random(1000) < 0.4, (model + 1) % 5, model)
    changes = one_hot(np.where(truth == model, -1, truth))
    night = LabelledNight(0.1 + 0.5 * one_hot(model), changes, np.zeros((1000, 0)))
    (rows,) = correct_probabilities([with_implied_checks(night)])
    assert np.mean(rows.argmax(1)[truth == model] == truth[truth == model]) > 0.7
    assert np.mean(correct_probabilities([night])[0].argmax(1) == model) < 0.2
