import os
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

import stgraph_kd
from stgraph_kd import InputError, InputWarning, train
from stgraph_kd.distill import METHODS
from stgraph_kd.staging import Stager
from tests.helpers.edf import STAGES, write_edf
from tests.helpers.nights import edit_night, write_features
from tests.helpers.training import QUICK, same_weights, seen_subjects


@pytest.mark.slow
def test_file_names_that_are_not_utf_8_are_text(tmp_path):
    data = write_features(tmp_path / os.fsdecode(b"n\xe4chte"), 3)
    for path in list(data.iterdir()):
        edit_night(path, subject=lambda _: "")
        path.rename(data / os.fsdecode(b"Jos\xe9" + path.name.encode()))
    with pytest.warns(InputWarning, match="stands for one person"):
        results = train(data, tmp_path / "run", **QUICK | {"report": True})
        assert "Josés0" in str(stgraph_kd.inspect(data))
        assert (
            stgraph_kd.evaluate(tmp_path / "run", data)["split"]["test"] == results["split"]["test"]
        )
    assert len(stgraph_kd.stage(tmp_path / "run", data, tmp_path / "staged").written) == 3
    assert "Josés0" in (tmp_path / "staged/sleep_statistics.csv").read_text()


@pytest.mark.parametrize("channels", [(), ("EEG ref=A1", "C3-M2", "C4-M1")])
@pytest.mark.slow
def test_an_equals_sign_in_a_label_is_a_part_of_it(tmp_path, trainers, channels):
    for number in range(3):
        stages = np.roll(STAGES * 2, number).tolist()
        path = write_edf(
            tmp_path / f"data/SC4{number}01E0.edf", ["EEG ref=A1", "C3-M2", "C4-M1"], stages
        )
        path.with_suffix(".txt").write_text("\n".join(stages))
    train(tmp_path / "data", tmp_path / "run", channels=channels, **QUICK)
    assert next(trainers["student"][0].one_pass(np.random.default_rng(0))).teacher.mask.all()
    assert not stgraph_kd.stage(tmp_path / "run", path, tmp_path / "staged").failed


def test_one_seed_gives_one_result_and_the_config_repeats_it(features, tmp_path):
    train(features, tmp_path / "a", **QUICK)
    train(None, tmp_path / "b", config=tmp_path / "a/config.toml", report=False)
    train(features, tmp_path / "c", seed=1, **QUICK)
    assert same_weights(tmp_path / "a", tmp_path / "b") and not same_weights(
        tmp_path / "a", tmp_path / "c"
    )


@pytest.mark.slow
def test_refit_keeps_the_earlier_scores_apart(features, tmp_path):
    plain, refitted = (
        train(features, tmp_path / str(refit), refit=refit, **QUICK) for refit in (False, True)
    )
    assert refitted["student"] == plain["student"] and "earlier model" in refitted["refit"]["note"]
    assert same_weights(tmp_path / "False", tmp_path / "True/before_refit")
    assert not same_weights(tmp_path / "False", tmp_path / "True")
    with pytest.raises(InputError, match="has seen all"):
        stgraph_kd.evaluate(tmp_path / "True", features)
    for name in ("False", "True"):
        taught = train(
            features, tmp_path / f"from-{name}", teacher=tmp_path / name, passes=1, report=False
        )
        assert taught["split"] == plain["split"]
    assert same_weights(tmp_path / "from-False", tmp_path / "from-True")


def test_a_one_channel_student_learns_from_unlabelled_nights_of_nobody_held_out(features, tmp_path):
    more = write_features(tmp_path / "more", subjects=8, seed=1)
    for number in range(6):
        edit_night(
            shutil.copy(features / f"s{number}.npz", more / f"c{number}.npz"),
            subject=lambda s: f"copy of {s}",
        )
    results = train(
        features, tmp_path / "run", unlabelled=more, student_channels=["c3-a2"], beta=1, **QUICK
    )
    assert results["data"]["unlabelled_nights"] == 4 + 2
    assert seen_subjects(tmp_path / "run") == {f"s{n}" for n in range(8)} - set(
        results["split"]["test"]
    )
    alone = write_features(tmp_path / "headband", 1, channels=["C3-M2"])
    assert Stager(tmp_path / "run").stage(alone / "s0.npz").channels == ("C3-M2",)


def test_a_teacher_that_scores_unlabelled_nights_stays_as_it_was(features, tmp_path):
    train(features, tmp_path / "first", **QUICK)
    more = write_features(tmp_path / "more", seed=1, prefix="u")
    for name, options in (("scoring", {"unlabelled": more}), ("mutual", {})):
        train(features, tmp_path / name, teacher=tmp_path / "first", **options, **QUICK)
    first, scoring, mutual = (
        load_file(tmp_path / name / "teacher.safetensors")["body.head.weight"]
        for name in ("first", "scoring", "mutual")
    )
    assert (first == scoring).all() and (first != mutual).any()


@pytest.mark.slow
def test_two_montages_train_a_student_that_stages_a_third_in_any_order(cohort, tmp_path):
    other = stgraph_kd.simulate(
        tmp_path / "other",
        subjects=4,
        hours=1,
        channels=["F4-M1", "C4-M1", "Chin"],
        sfreq=200,
        seed=2,
    )
    results = train(
        [cohort, other], tmp_path / "run", passes=20, teacher_width=16, test_share=0.2, report=False
    )
    assert set(results["student"]["cohorts"]) == {"lab", "other"}
    third = stgraph_kd.simulate(
        tmp_path / "third",
        subjects=2,
        hours=1,
        channels=["Cz-M1", "O2-M1", "E2-M1"],
        sfreq=125,
        seed=3,
    )
    with pytest.warns(InputWarning, match="staged from Cz-M1"):
        assert (
            stgraph_kd.evaluate(tmp_path / "run", third, report=False)["student"]["accuracy"] > 0.6
        )
    first, second = (
        Stager(tmp_path / "run", channels=order).stage(third / "sim3-001.edf").probabilities
        for order in (["Cz-M1", "O2-M1", "E2-M1"], ["E2-M1", "Cz-M1", "O2-M1"])
    )
    np.testing.assert_allclose(first, second, atol=1e-5)


@pytest.mark.slow
def test_init_fine_tunes_on_another_montage(run, tmp_path):
    other = stgraph_kd.simulate(
        tmp_path / "other",
        subjects=3,
        hours=1,
        channels=["F4-M1", "C4-M1", "O2-M1", "E2-M1"],
        seed=2,
    )
    tuned, new = (
        train(other, tmp_path / name, method="scratch", passes=1, init=init, report=False)
        for name, init in (("a", run), ("b", None))
    )
    assert tuned["student"]["macro_f1"] > new["student"]["macro_f1"] + 0.15


def test_a_regressor_that_is_never_used_does_not_stop_a_checkpoint(features, tmp_path, monkeypatch):
    monkeypatch.setattr("stgraph_kd.training.trainer._SECONDS_BETWEEN_CHECKPOINTS", 0)
    results = train(features, tmp_path / "run", method="fitnets", weights={"hint": 0}, **QUICK)
    assert results["knobs"]["hint"] == 0


class TeacherAssistant(METHODS["kd"]):
    name = "teacher_assistant"


def test_a_method_whose_name_begins_with_teacher_is_no_teacher(features, tmp_path):
    results = train(features, tmp_path / "run", method=f"{__name__}:TeacherAssistant", **QUICK)
    assert list(results["methods"]) == ["teacher", "teacher_assistant"]
    assert [path.stem for path in (tmp_path / "run").glob("teacher*")] == ["teacher"]
