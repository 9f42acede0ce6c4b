"""A run's figures mean what they say, and it says so first when they mean nothing."""

import os
from dataclasses import replace

import numpy as np
import pytest
import torch

import stgraph_kd
from stgraph_kd import Adapter, InputError, InputWarning, compare, study, train
from stgraph_kd.cli import main
from stgraph_kd.report import figures
from stgraph_kd.report.summary import summary
from stgraph_kd.runs import Run
from tests.conftest import CHANNELS, edit_night, write_features
from tests.io.files import STAGES, write_edf
from tests.test_training import QUICK

quickly = pytest.mark.usefixtures("no_report")


def flat_teacher():
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(20, 5))


@quickly
@pytest.mark.filterwarnings("ignore:The spatial term is dropped")
@pytest.mark.parametrize("case", ["plain", "few labels", "adapter"])
@pytest.mark.slow
def test_the_student_alone_gets_all_that_the_taught_one_gets(features, tmp_path, trainers, case):
    options = {
        "plain": {},
        "few labels": {
            "unlabelled": write_features(tmp_path / "more", 40, 600, seed=1, prefix="u")
        },
        "adapter": {"teacher_adapter": Adapter(flat_teacher)},
    }[case]
    study(
        features,
        tmp_path / "run",
        trials=2,
        passes=1,
        workers=1,
        student_width=4,
        refit=False,
        **options,
    )
    alone, start = trainers["scratch"]
    assert alone.schedule.sequence >= 64 and alone.student.augmentation
    assert (Run(tmp_path / "run").results["passes"]["student"]) == alone.schedule.passes
    for name in ("trial-00", "trial-01"):
        taught, taught_start = trainers[name]
        augmentation = (taught.teacher if taught.shares_input else taught.student).augmentation
        assert replace(taught.schedule, passes=alone.schedule.passes) == alone.schedule
        torch.testing.assert_close(taught_start, start, atol=0, rtol=0)
        assert all(
            vars(augmentation)[key].equal(vars(alone.student.augmentation)[key])
            for key in ("_deviation", "_night_offsets")
        )


@quickly
def test_a_fine_tuned_baseline_is_not_called_trained_alone(features, tmp_path):
    train(features, tmp_path / "first", **QUICK)
    results = study(
        features, tmp_path / "run", init=tmp_path / "first", trials=1, passes=1, workers=1
    )
    assert "fine-tuned without a teacher" in summary(results)
    assert "same student" not in summary(results) and "One seed cannot" in summary(results)


@quickly
def test_all_rows_are_scored_on_the_same_epochs(features, tmp_path):
    alive = np.ones((100, 4, 1))
    alive[30:, 0] = 0
    for path in features.iterdir():
        edit_night(path, features=lambda x: x * alive)
    results = train(features, tmp_path / "run", student_channels=CHANNELS[:1], **QUICK)
    assert [np.sum(row["confusion"]) for row in results["methods"].values()] == [30, 30]
    assert "70 scored epochs are left out of all scores" in summary(results)


@quickly
def test_any_row_can_be_the_baseline_without_training_again(features, tmp_path, trainers):
    options = {"methods": ["kd"], "folds": 2, "seeds": 2, "workers": 1, **QUICK}
    usual = compare(features, tmp_path / "run", **options)["methods"]
    trainers.clear()
    results = compare(features, tmp_path / "run", baseline="kd", **options)
    gap = results["methods"]["scratch"]["difference"]
    assert (
        not trainers
        and "difference" not in results["methods"]["kd"]
        and "vs kd" in summary(results)
    )
    assert gap["macro_f1"] == -usual["kd"]["difference"]["macro_f1"] and gap["interval"]


@pytest.mark.parametrize("trimmed", ["by us", "before", "not"])
@pytest.mark.slow
def test_trimmed_nights_get_no_agreement_of_latency_and_efficiency(features, tmp_path, trimmed):
    for number, path in enumerate(sorted(features.iterdir())):
        wake = 20 if trimmed == "before" else 20 + number
        edit_night(path, stages=lambda s, n=wake: np.array(["W"] * n + ["N2", *s[n + 1 :]]))
    trim = 5 if trimmed == "by us" else None
    train(features, tmp_path / "run", method="scratch", test_share=0.5, trim_wake=trim, **QUICK)
    titles = " ".join(axis.get_title() for axis in figures(tmp_path / "run")["agreement"].axes)
    assert "total sleep" in titles
    assert ("sleep latency" in titles) == ("efficiency" in titles) == (trimmed == "not")


@pytest.mark.slow
def test_a_student_that_learned_nothing_says_so_first_everywhere(features, tmp_path, capfd):
    rng = np.random.default_rng(0)
    for path in features.iterdir():
        edit_night(path, features=lambda x: rng.normal(size=x.shape))
        edit_night(path, stages=lambda s: np.where(rng.random(100) < 0.8, "N2", rng.permutation(s)))
    main(["train", str(features), "--out", str(tmp_path / "run"), "--passes", "3"])
    printed = capfd.readouterr()
    (failure,) = Run(tmp_path / "run").results["failures"]
    assert "no better than always naming one stage" in failure
    assert printed.out.strip().startswith(failure) and failure not in printed.err
    page = (tmp_path / "run/report.html").read_text()
    assert page.index("no better than") < page.index("How good is")


@quickly
def test_a_stage_that_training_lacked_is_named_in_evaluations_too(features, tmp_path, capfd):
    for path in features.iterdir():
        edit_night(path, stages=lambda s: np.where(s == "REM", "?", s))
    (failure,) = train(features, tmp_path / "run", method="scratch", passes=40)["failures"]
    assert "never saw REM" in failure and failure in capfd.readouterr().err
    others = write_features(tmp_path / "others", 2, seed=1, prefix="t")
    assert stgraph_kd.evaluate(tmp_path / "run", others)["failures"] == [failure]


def test_a_student_that_learned_has_no_failure(run):
    assert not any(
        "no better" in each or "never saw" in each for each in Run(run).results["failures"]
    )


@pytest.mark.parametrize(
    ("change", "options", "reason"),
    [
        ({"stages": lambda s: np.full(100, "N2")}, {}, "All training epochs are N2"),
        ({"features": lambda x: 0 * x}, {}, "no scored epoch in which a channel is alive"),
        (
            {"features": lambda x: x * (np.arange(4) > 0)[:, None]},
            {"student_channels": CHANNELS[:1]},
            "no scored epoch in which F3-M2 is alive",
        ),
    ],
)
def test_with_nothing_to_learn_from_a_run_is_refused(features, tmp_path, change, options, reason):
    for path in features.iterdir():
        edit_night(path, **change)
    with pytest.raises(InputError, match=reason):
        train(features, tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


@quickly
def test_a_sequence_length_and_a_files_other_weights_take_effect(tmp_path, trainers):
    data = write_features(tmp_path / "data", 3, 1100)
    (tmp_path / "own.toml").write_text("weights = { logit = 8, joint = 0.5 }")
    results = train(
        data,
        tmp_path / "run",
        config=tmp_path / "own.toml",
        weights={"logit": 2},
        sequence=1024,
        **QUICK,
    )
    assert trainers["student"][0].schedule.sequence == 1024
    assert (results["knobs"]["logit"], results["knobs"]["joint"]) == (2, 0.5)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("compare --methods kd --temperature 2", "--temperature would set the row of --method"),
        ("compare --methods kd --baseline dkd", "no row 'dkd'"),
        ("compare --test-share 0.3", "The folds choose"),
        ("train --config no/such/paper.toml", "neither a file nor a recipe"),
        ("train --weights.temperature 0", "above zero"),
        ("train --beta inf", "finite"),
        ("train --gamma nan", "finite"),
        ("train --weights.rate 0", "above zero"),
        ("train --weights.feedback 2", "a share"),
        ("train --method scratch --weights.stage 0", "nothing would be learned"),
        ("train --beta 0 --divergence tv", "--divergence has no effect"),
        ("train --feedback 0.5 --freeze-teacher", "--feedback has no effect"),
        ("train --method scratch --freeze-teacher", "no teacher to freeze"),
        ("train --sequence 200", "longer than the longest night"),
        ("train --scorer 2", "ISRUC"),
        ("train --test-share 0.6 --validation-share 0.5", "nobody to train on"),
        ("train --unlabelled features", "Every unlabelled night is a copy"),
        ("train --student-channels F3-M2 --channel-dropout 0.5", "can lose none"),
    ],
)
def test_an_option_that_could_take_no_effect_is_refused(
    features, monkeypatch, capsys, arguments, reason
):
    monkeypatch.chdir(features.parent)
    command, *flags = arguments.split()
    with pytest.raises(SystemExit) as stop:
        main([command, "features", "--out", "run", *flags])
    assert stop.value.code == 2 and reason in capsys.readouterr().err
    assert not (features.parent / "run").exists()


@pytest.mark.parametrize(
    "options",
    [{"model": "graphsleepnet"}, {"encoder": "cnn"}, {"student_width": 3}, {"teacher_width": 3}],
)
def test_init_refuses_another_network_than_its_own(run, cohort, tmp_path, options):
    with pytest.raises(InputError, match="earlier run"):
        train(cohort, tmp_path / "run", init=run, **options)


@pytest.mark.slow
def test_file_names_that_are_not_utf_8_are_text(tmp_path):
    data = write_features(tmp_path / os.fsdecode(b"n\xe4chte"), 3)
    for path in list(data.iterdir()):
        edit_night(path, subject=lambda _: "")
        path.rename(data / os.fsdecode(b"Jos\xe9" + path.name.encode()))
    with pytest.warns(InputWarning, match="stands for one person"):
        results = train(data, tmp_path / "run", **QUICK)
        assert "Josés0" in str(stgraph_kd.inspect(data))
        assert (
            stgraph_kd.evaluate(tmp_path / "run", data)["split"]["test"] == results["split"]["test"]
        )
    assert len(stgraph_kd.stage(tmp_path / "run", data, tmp_path / "staged").written) == 3
    assert "Josés0" in (tmp_path / "staged/sleep_statistics.csv").read_text()


@quickly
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


@pytest.mark.slow
def test_skip_bad_tests_a_night_whose_signal_says_little_and_learns_from_none(tmp_path):
    data = write_features(tmp_path / "data", epochs=400)
    for name in ("s0", "s1"):
        edit_night(data / f"{name}.npz", features=np.random.default_rng(0).permutation)
    options = {"methods": ["scratch"], "folds": 2, "seeds": 1, "passes": 1, "workers": 1}
    with pytest.warns(InputWarning, match="Nothing learns from it"):
        results = compare(data, tmp_path / "run", skip_bad=True, **options)
    assert np.sum(results["student"]["confusion"]) == 6 * 400
    assert not {"s0", "s1"} & {s for f in results["folds"] for s in f["train"] + f["validation"]}
