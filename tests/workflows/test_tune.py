import numpy as np
import optuna
import pytest

from stgraph_kd import TrainingError, study
from stgraph_kd.metrics import confusion_matrix, macro_f1
from stgraph_kd.runs import Run
from stgraph_kd.training.tensorboard_logger import TensorBoardLogger
from tests.helpers.nights import edit_night
from tests.helpers.training import QUICK, same_weights, seen_subjects


def test_a_study_learns_and_leaves_a_whole_run(run):
    results = Run(run).results
    split = results["split"]
    assert sorted(split["train"] + split["validation"] + split["test"]) == [
        f"sim0-00{n}" for n in range(1, 7)
    ]
    assert seen_subjects(run) == {*split["train"], *split["validation"]}
    assert results["student"]["accuracy"] > 0.65 and results["student"]["parameters"] <= 5000
    assert (run / "student.onnx").stat().st_size < 150_000
    predictions, graphs = np.load(run / "predictions.npz"), np.load(run / "graphs.npz")
    recomputed = macro_f1(
        confusion_matrix(predictions["stages"], predictions["probabilities"].argmax(1))
    )
    assert recomputed == pytest.approx(results["student"]["macro_f1"])
    assert graphs["teacher"].shape == graphs["student"].shape == (120, 4, 4)
    assert np.allclose(graphs["teacher"].sum(-1), 1)
    first = results["trials"][0]["knobs"]
    assert (first["beta"], first["gamma"], first["divergence"]) == (5, 1, "kl")
    stored = optuna.load_study(study_name=None, storage=f"sqlite:///{run}/study.db").trials
    assert min(stored, key=lambda trial: trial.value).number == results["winner"]


@pytest.mark.filterwarnings("ignore:.*labels are trusted")
def test_test_subjects_choose_nothing(features, tmp_path):
    (tested,) = study(features, tmp_path / "a", trials=2, workers=1, **QUICK)["split"]["test"]
    edit_night(features / f"{tested}.npz", features=lambda x: 9 - x, stages=lambda s: s[::-1])
    study(features, tmp_path / "b", trials=2, workers=1, trust_labels=True, **QUICK)
    assert same_weights(tmp_path / "a/before_refit", tmp_path / "b/before_refit")


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_an_interrupted_study_resumes_to_the_same_result(features, tmp_path, monkeypatch, error):
    options = {"trials": 3, "workers": 1, "teachers": 2, "student_passes": 4, **QUICK}
    whole = study(features, tmp_path / "whole", **options)
    monkeypatch.setattr("stgraph_kd.training.trainer._SECONDS_BETWEEN_CHECKPOINTS", 0)
    passes, on_pass = [], TensorBoardLogger.on_pass

    def stumble(board, trainer, done):
        passes.append(len(done.history))
        if len(passes) in (2, 18, 27):
            raise error
        on_pass(board, trainer, done)

    monkeypatch.setattr(TensorBoardLogger, "on_pass", stumble)
    for _ in range(3):
        with pytest.raises(type(error)):
            study(features, tmp_path / "broken", **options)
    assert study(features, tmp_path / "broken", **options)["trials"] == whole["trials"]
    # Four teachers, three trials and four last students, and each broken pass again.
    assert len(passes) == 4 * 3 + 3 * 3 + 4 * 4 + 3
    assert same_weights(tmp_path / "whole", tmp_path / "broken")


def test_a_study_whose_trials_all_fail_gives_the_cause(features, tmp_path, monkeypatch):
    monkeypatch.setattr("stgraph_kd.losses.logit_loss", lambda _, z, *__: z.sum() * np.nan)
    with pytest.raises(TrainingError, match=r"All 2 trials failed.*not finite"):
        study(features, tmp_path / "run", trials=2, workers=1, **QUICK)
