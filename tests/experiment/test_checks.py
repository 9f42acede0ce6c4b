import numpy as np
import pytest

from stgraph_kd import InputError, train
from stgraph_kd.cli import main
from tests.helpers.nights import CHANNELS, edit_night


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
