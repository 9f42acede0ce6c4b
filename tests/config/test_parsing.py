from stgraph_kd import train
from stgraph_kd.cli import main
from stgraph_kd.runs import Run
from tests.helpers.nights import write_features
from tests.helpers.training import QUICK


def test_flags_win_over_the_config_file(features, tmp_path, capsys):
    (tmp_path / "own.toml").write_text(
        "data = 'features'\npasses = 1\ngamma = 3\nbeta = 2\nseed = 4"
    )
    flags = (
        f"--config {tmp_path}/own.toml --beta 7 --seed 0 --weights.logit 2 --channels F3-M2 "
        f"C3-M2 O1-M2 --out {tmp_path}/run --no-report"
    )
    main(["train", *flags.split()])
    run = Run(tmp_path / "run")
    assert [run.results["knobs"][name] for name in ("beta", "gamma", "logit")] == [7, 3, 2]
    assert run.record["work"]["seed"] == 0 and len(run.results["channels"]["student"]) == 3
    assert "macro-F1" in capsys.readouterr().out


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
