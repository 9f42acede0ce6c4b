"""Other stagers as teachers, with a scorer's labels or without any."""

import shutil
import warnings

import numpy as np
import pytest
import torch
from scipy.special import log_softmax, softmax

import stgraph_kd
from stgraph_kd import Adapter, InputError, train
from stgraph_kd.cli import main
from stgraph_kd.distill import Distiller, Output
from stgraph_kd.io.cohorts.source import NightSource
from stgraph_kd.io.external.folders import OutputFolder
from stgraph_kd.io.external.tables import read_probabilities
from stgraph_kd.io.night import open_night
from stgraph_kd.losses import stage_loss
from stgraph_kd.models import load_network
from stgraph_kd.report.summary import summary
from stgraph_kd.runs import open_run
from stgraph_kd.sleep import STAGES
from stgraph_kd.staging import Staging
from stgraph_kd.training.checkpoint import Checkpoint
from stgraph_kd.training.prediction import STAGE_WEIGHTS
from stgraph_kd.training.refinement import recorder_shift, refine
from tests.conftest import CHANNELS, write_features
from tests.io.files import write_edf

quickly = pytest.mark.usefixtures("no_report")
SMALL = {"passes": 40, "teacher_width": 8, "student_width": 6}
ROWS = np.random.default_rng(0).dirichlet(np.ones(5), 6).round(4)


def table(header, rows, separator=","):
    return "\n".join([header, *(separator.join(map(str, row)) for row in rows)])


@pytest.fixture
def night(tmp_path):
    return open_night(write_edf(tmp_path / "n.edf"), labelled=False)


def read(night, tmp_path, content, name="out.csv"):
    path = tmp_path / name
    if isinstance(content, np.ndarray):
        np.save(path := path.with_suffix(".npy"), content)
    else:
        path.write_text(content)
    return read_probabilities(path, night, None)[0]


@pytest.mark.parametrize(
    "content",
    [
        table("Epoch,WAKE,N1,N2,N3,REM", ([i, *row] for i, row in enumerate(ROWS))),
        table("epoch,N1,N2,N3,R,W", ([i, *row[1:], row[0]] for i, row in enumerate(ROWS))),
        table("W;N1;N2;N3;REM", 100 * ROWS, ";").replace(".", ","),
        Staging(ROWS.argmax(1), ROWS, (), None, slice(None)).as_csv().decode(),
        ROWS,
        3 * ROWS,
        np.repeat(ROWS, 30, 0),
    ],
    ids=["yasa", "old yasa", "percent", "ours", "u-sleep", "majority", "each second"],
)
def test_each_stagers_file_gives_the_same_probabilities(night, tmp_path, content):
    np.testing.assert_allclose(read(night, tmp_path, content), ROWS, atol=2e-4)


def test_stages_alone_are_sure_and_unscored_rows_say_nothing(night, tmp_path):
    stages = np.array([0, 1, 2, 3, 4, -1])
    expected = np.r_[np.eye(5), np.zeros((1, 5))]
    np.testing.assert_array_equal(read(night, tmp_path, stages), expected)
    np.testing.assert_array_equal(
        read(night, tmp_path, "Wake\nN1\nN2\nN3\nREM\n?", "a.txt"), expected
    )
    ours = Staging(stages, expected, (), None, slice(None)).as_csv().decode()
    np.testing.assert_array_equal(read(night, tmp_path, ours), expected)


def test_a_table_counts_from_the_recording_even_where_the_labels_begin_later(tmp_path):
    (tmp_path / "n.csv").write_text("onset,duration,stage\n60,30,N2\n90,90,N3")
    late = open_night(write_edf(tmp_path / "n.edf"), tmp_path / "n.csv")
    np.testing.assert_allclose(read(late, tmp_path, ROWS), ROWS[2:], atol=2e-4)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (ROWS[:3], "has 3 rows, and .*n.edf has 6 epochs"),
        (np.log(ROWS), "not logits"),
        (ROWS[:, :4], r"is \[6, 4\]"),
        (table("W,N1,N2,N3", ROWS[:, :4]), "one column for each"),
        (table("W,N1,N2,N3,REM", ROWS * [1, 1, 1, 1, 0]), "line 2: its probabilities add up"),
        (
            table("Epoch,W,N1,N2,N3,REM", ([i, *ROWS[i]] for i in (0, 1, 2, 4, 5))),
            "line 5: its rows",
        ),
        (
            table("W,N1,N2,N3,REM", [ROWS[0], ["x", *ROWS[1, 1:]], *ROWS[2:]]),
            "line 3: .* no probabilities",
        ),
    ],
)
def test_a_table_that_does_not_fit_is_refused_by_name(night, tmp_path, content, reason):
    with pytest.raises(InputError, match=rf"out\.(csv|npy).*{reason}"):
        read(night, tmp_path, content)


def test_rows_that_say_nothing_move_no_other(night, tmp_path):
    rows = [",".join(map(str, row)) for row in ROWS]
    silent = ["W,N1,N2,N3,REM", ",,,,", rows[1], ",,,,", "0.2,0.2,0.2,0.2,0.2", *rows[4:]]
    expected = ROWS * np.array([0, 1, 0, 0, 1, 1])[:, None]
    np.testing.assert_allclose(read(night, tmp_path, "\n".join(silent)), expected, atol=2e-4)


def test_a_line_of_units_shifts_no_epoch(night, tmp_path):
    rows = [",".join(map(str, row)) for row in ROWS]
    numbered = ["Epoch,W,N1,N2,N3,REM", "-,-,-,-,-,-", *(f"{n},{r}" for n, r in enumerate(rows))]
    np.testing.assert_allclose(read(night, tmp_path, "\n".join(numbered)), ROWS, atol=2e-4)
    with pytest.raises(InputError, match="has 7 rows"):
        read(night, tmp_path, "\n".join(["W,N1,N2,N3,REM", "-,-,-,-,-", *rows]))


def test_files_are_matched_to_nights_and_namesakes_by_their_folder(tmp_path):
    names = (
        "C3+EOG/SC4001E0_PRED.npy",
        "majority/SC4001E0_PRED.npy",
        "SC4001E0_TRUE.npy",
        "p1_psg.csv",
        "psg.csv",
        "n1_yasa.csv",
        "n11.csv",
    )
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    nights = [
        tmp_path / name
        for name in ("SC4001E0-PSG.edf", "p1/psg.edf", "n1.edf", "n2.edf", "p2/psg.edf")
    ]
    folder = OutputFolder(tmp_path, nights)
    expected = [tmp_path / names[index] for index in (1, 3, 5)]
    sources = [NightSource(night, None, "") for night in nights]
    assert [folder.files_of(each) for each in sources[:4]] == [*([file] for file in expected), []]
    with pytest.raises(InputError, match=r"p2_psg\.csv"):
        folder.files_of(sources[4])


def test_probabilities_as_labels_give_the_cross_entropy_and_train_every_method():
    logits = torch.randn(6, 5, requires_grad=True)
    targets = torch.tensor(ROWS).float() * torch.tensor([1, 1, 1, 1, 0, 0]).unsqueeze(1)
    expected = -(ROWS[:4] * log_softmax(logits[:4].detach().numpy(), 1)).sum(1).mean()
    assert stage_loss(logits, targets).item() == pytest.approx(expected, rel=1e-3)
    hard = torch.tensor([0, 1, 2, 3, -1, -1])
    teacher = Output(torch.randn(6, 5))
    mask = torch.arange(6) > 0
    one_hot = (hard.unsqueeze(1) == torch.arange(5)).float()
    torch.testing.assert_close(
        Distiller("dkd")(teacher, Output(logits), one_hot, mask=mask),
        Distiller("dkd")(teacher, Output(logits), hard, mask=mask),
    )


def split_off_labels(data, outputs, keep=(), blur=0.2):
    """Move the stages of feature nights into a stager's folder, but for those kept."""
    outputs.mkdir()
    for path in sorted(data.glob("*.npz")):
        arrays = dict(np.load(path))
        sure = arrays["stages"][:, None] == np.array(STAGES)
        np.save(outputs / f"{path.stem}_PRED.npy", (1 - blur) * sure + blur / 5)
        if path.stem not in keep:
            del arrays["stages"]
            np.savez(path, **arrays)
    return outputs


@pytest.mark.slow
def test_without_any_label_a_student_learns_and_nothing_is_called_accuracy(
    features, tmp_path, capsys
):
    outputs = split_off_labels(features, tmp_path / "usleep")
    out = tmp_path / "run"
    flags = "--trials", "2", "--passes", "40", "--workers", "1", "--teacher-width", "8"
    main(["tune", str(features), "--teacher-outputs", str(outputs), "--out", str(out), *flags])
    results = open_run(out).results
    assert results["reference"] == "usleep" and results["student"]["agreement"] > 0.9
    assert (
        not results["dropped_terms"]
        and load_network(out / "student.safetensors").spec.temperature == 1
    )
    said = "".join(capsys.readouterr())
    assert "agreement with usleep" in said
    written = [out / "results.json", out / "report.html", *(out / "tables").iterdir()]
    assert not any("accuracy" in text.lower() for text in (said, *(p.read_text() for p in written)))


@quickly
@pytest.mark.slow
def test_a_scorers_labels_lead_and_the_stager_is_a_row_of_the_test(tmp_path, trainers):
    data = write_features(tmp_path / "data", 8)
    outputs = split_off_labels(data, tmp_path / "teacher", keep=("s0", "s1", "s2"))
    results = train(data, tmp_path / "run", teacher_outputs=outputs, **SMALL)
    assert sorted(name for part in results["split"].values() for name in part) == ["s0", "s1", "s2"]
    assert results["reference"] is None and results["data"]["unlabelled_nights"] == 5
    assert results["methods"]["teacher (outside)"]["accuracy"] == 1
    for job in ("teacher", "student"):
        batches = trainers[job][0]
        sureness = torch.cat(
            [
                b.y.amax(-1).flatten()
                for b in batches.one_pass(np.random.default_rng(0))
                if b.y.dim() == 3
            ]
        )
        assert sureness.max() == 1 and 0.7 < sureness.min() < 0.9
    assert (
        len(
            stgraph_kd.evaluate(
                tmp_path / "run", write_features(tmp_path / "again", 8), tmp_path / "e"
            )["left_out"]
        )
        == 7
    )


@quickly
def test_folders_are_averaged_and_changed_ones_are_other_work(features, tmp_path, trainers):
    copy = shutil.copytree(features, tmp_path / "copy")
    folders = [
        split_off_labels(features, tmp_path / "a", blur=0),
        split_off_labels(copy, tmp_path / "b", blur=0.5),
    ]
    assert (
        train(features, tmp_path / "run", teacher_outputs=folders, passes=1)["reference"] == "a + b"
    )
    weighed = trainers["student"][0].labelled[0].pseudo_labels * STAGE_WEIGHTS
    assert (weighed.max(1) / weighed.sum(1)).max() == pytest.approx(0.8)
    np.save(folders[1] / "s0_PRED.npy", np.load(folders[0] / "s0_PRED.npy"))
    with pytest.raises(InputError, match="the teacher's outputs was"):
        train(features, tmp_path / "run", teacher_outputs=folders, passes=1)


def test_a_shifted_table_and_a_night_without_any_are_refused(tmp_path):
    data = write_features(tmp_path / "data", 4, epochs=800)
    outputs = split_off_labels(data, tmp_path / "out")
    np.save(outputs / "s1_PRED.npy", np.roll(np.load(outputs / "s1_PRED.npy"), 20, 0))
    (outputs / "s2_PRED.npy").unlink()
    with pytest.raises(InputError) as refusal:
        train(data, tmp_path / "run", teacher_outputs=outputs)
    assert "s1_PRED.npy, its labels are shifted by 20" in str(refusal.value)
    assert "s2.npz has neither" in str(refusal.value)


@pytest.fixture
def unscored(cohort, tmp_path):
    return shutil.copytree(
        cohort, tmp_path / "unscored", ignore=shutil.ignore_patterns("*.txt", "*.csv")
    )


@quickly
@pytest.mark.filterwarnings("ignore:.*stands for one person")
@pytest.mark.slow
def test_our_own_stages_beside_the_nights_teach_and_are_no_scorers(run, unscored, tmp_path):
    stgraph_kd.stage(run, unscored, unscored, edf=True)
    found = stgraph_kd.inspect(unscored)
    assert len(found.nights) == 6 and "6 nights have no scorer's stages" in found.summary[-1]
    results = train(unscored, tmp_path / "run", teacher_outputs=unscored, passes=1, student_width=4)
    assert results["reference"] == "unscored"


@pytest.mark.slow
@quickly
@pytest.mark.filterwarnings("ignore:.*stands for one person")
def test_yasa_teaches_from_its_own_channels_and_runs_once(
    unscored, tmp_path, trainers, monkeypatch
):
    import mne
    import yasa

    options = {"pretrained": "yasa", "channels": ["F3-M2", "O1-M2", "E1-M2"], "passes": 1}
    assert train(unscored, tmp_path / "run", **options)["reference"] == "yasa"
    night = trainers["student"][0].labelled[0]
    raw = mne.io.read_raw_edf(night.source.recording, preload=True, verbose="error")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        direct = yasa.SleepStaging(raw, eeg_name="C3-M2", eog_name="E1-M2").predict().proba
    weighed = night.pseudo_labels * STAGE_WEIGHTS
    weighed /= weighed.sum(1, keepdims=True)
    assert np.median(np.abs(weighed - direct.to_numpy()).max(1)) < 1e-3
    monkeypatch.setattr("loky.ProcessPoolExecutor.submit", None)
    assert train(unscored, tmp_path / "again", **options)["reference"] == "yasa"


def trained_module():
    module = torch.nn.Sequential(
        torch.nn.Flatten(), torch.nn.BatchNorm1d(20), torch.nn.Linear(20, 5)
    )
    module[2].weight.data = torch.eye(5).repeat(1, len(CHANNELS))
    return module


@quickly
@pytest.mark.filterwarnings("ignore:The spatial term is dropped")
@pytest.mark.parametrize("has_labels", [True, False])
def test_a_pretrained_model_stays_exactly_as_it_is(features, tmp_path, has_labels):
    if not has_labels:
        split_off_labels(features, tmp_path / "unused")
    module = trained_module()
    adapter = Adapter(module, scale=1.0, pretrained=True)
    results = train(features, tmp_path / "run", teacher_adapter=adapter, passes=40, student_width=6)
    kept = load_network(tmp_path / "run/teacher.safetensors", adapter).module
    torch.testing.assert_close(kept.state_dict(), module.state_dict(), atol=0, rtol=0)
    assert results["student"]["macro_f1"] > 0.9
    assert results["reference"] == (None if has_labels else "the teacher")
    with pytest.raises(InputError, match="must learn"):
        train(features, tmp_path / "other", teacher_adapter=adapter, student_adapter=adapter)


@quickly
@pytest.mark.slow
def test_a_student_of_one_channel_learns_the_teachers_graph_through_a_head(cohort, run, tmp_path):
    options = {"teacher": run, "student_channels": CHANNELS[:1], "passes": 30}
    results = train(cohort, tmp_path / "run", beta=3.0, **options)
    assert results["graph_head"] and not results["dropped_terms"]
    history = Checkpoint.load(tmp_path / "run/work/student.safetensors").history
    assert history[-1]["terms"]["spatial"] < 0.5 * history[0]["terms"]["spatial"]
    without = train(cohort, tmp_path / "without", beta=0.0, **options | {"passes": 1})
    assert (
        not without["graph_head"]
        and without["student"]["parameters"] == results["student"]["parameters"]
    )


@quickly
@pytest.mark.slow
def test_evaluate_scores_the_teacher_and_the_student_alone_too(run, strangers, tmp_path):
    run = shutil.copytree(run, tmp_path / "run")
    # On simulated nights either student may win the study, and one that won alone is kept once.
    if not (run / "scratch.safetensors").exists():
        shutil.copy(run / "student.safetensors", run / "scratch.safetensors")
    results = stgraph_kd.evaluate(run, strangers, tmp_path / "scores")
    assert list(results["methods"]) == ["teacher", "scratch", "student"]
    assert "the same student trained without a teacher" in summary(results)
    staged = stgraph_kd.stage(run, strangers, tmp_path / "staged", teacher=True)
    names = [
        row.split(",")[2]
        for path in staged.written.values()
        for row in path.read_text().splitlines()[1:]
    ]
    assert [names.count(stage) for stage in STAGES] == np.sum(
        results["methods"]["teacher"]["confusion"], 0
    ).tolist()


def test_a_nights_own_clusters_mend_a_teacher_whose_boundaries_are_off():
    rng = np.random.default_rng(0)
    stages = np.repeat(rng.integers(5, size=100), 8)
    features = 2 * np.eye(5)[stages] + rng.normal(size=(800, 5))
    biased = softmax(2 * features + [0, 0, 3, 0, -2], 1)
    biased[:10] = 0
    refined = refine(biased, features, 1)
    before, after = (np.mean(each.argmax(1)[10:] == stages[10:]) for each in (biased, refined))
    assert after > before + 0.1 and not refined[:10].any()
    np.testing.assert_array_equal(refine(biased[:100], features[:100], 1), biased[:100])


def test_only_another_recorder_counts_as_a_shift():
    rng = np.random.default_rng(0)
    home, same = rng.normal(size=(2, 30, 20))
    same[:, :5] = np.nan
    assert recorder_shift(home, same) == 0
    assert recorder_shift(home, same + 1.5) == pytest.approx(1.5, abs=0.25)
    assert recorder_shift(home, same[:1] + 9) == 0
