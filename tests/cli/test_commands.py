import subprocess
import sys

import numpy as np
import pytest

from stgraph_kd.cli import main
from tests.helpers.nights import edit_night, write_features


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("tune empty", "holds no nights"),
        ("tune nowhere", "no such folder"),
        ("tune two", "2 subjects"),
        ("tune nan", "NaN"),
        ("tune good --channels Cz", "lacks Cz"),
        ("tune good --trails 3", "--trails"),
        ("train good --workers 2", "an option of `tune`, `compare`"),
        ("tune good --trials 0", "at least 1"),
        ("tune good --divergence js", "wasserstein"),
        ("tune good --config typo.toml", "Did you mean 'passes'"),
        ("tune good --config types.toml", "--passes"),
        ("tune good --storage postgresql://me:secret@127.0.0.1:1/db", "cannot be reached"),
        ("tune good postgresql://me:secret@127.0.0.1/db", "me:***@"),
        ("train good --model cnn-rnn", "feature nights"),
        ("train good --model graphsleepnet --causal", "causal"),
        ("train good --method kd --beta 2", "no use for --beta"),
        ("train good --student-channels Cz", "not among the teacher's"),
        ("train good --max-parameters 10", "smallest"),
        ("train good --device cuda:9", "cuda:9"),
        ("train good --teacher good", "no run folder"),
        ("compare good --folds 7", "7 folds"),
        ("compare good --methods kd magic", "magic"),
        ("stage missing.onnx good", "no such file"),
    ],
)
def test_a_mistake_gets_one_message_and_status_2_and_writes_nothing(
    tmp_path, monkeypatch, capsys, arguments, reason
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    (tmp_path / "typo.toml").write_text("pases = 3")
    (tmp_path / "types.toml").write_text("passes = 'many'")
    write_features(tmp_path / "good")
    write_features(tmp_path / "two", subjects=2)
    edit_night(write_features(tmp_path / "nan") / "s1.npz", features=lambda x: x * np.nan)
    with pytest.raises(SystemExit) as stop:
        main([*arguments.split(), "--out", "run"])
    message = capsys.readouterr().err
    assert (stop.value.code, message.count("error: ")) == (2, 1)
    assert reason in message and "secret" not in message
    assert not (tmp_path / "run").exists()


def test_a_folder_of_other_files_is_no_place_for_a_run(features, capsys):
    with pytest.raises(SystemExit):
        main(["tune", str(features), "--out", str(features)])
    assert "already holds" in capsys.readouterr().err
    assert len(list(features.iterdir())) == 6


def test_inspect_lists_nights_and_faults_and_ends_with_what_training_would_use(features, capsys):
    (features / "s5.npz").write_text("damaged")
    main(["inspect", str(features)])
    table, *_, faults, use = capsys.readouterr().out.split("\n\n")
    assert table.splitlines()[1].split()[-6:] == ["20"] * 5 + ["0"]
    assert "s5.npz" in faults and "5 nights of 5 subjects, 500 scored epochs" in use


def test_help_imports_nothing_heavy():
    code = (
        "import sys; from stgraph_kd.cli import main; main(['tune', '--help']); print({'torch', "
        "'numpy'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "--student-channels" in printed and printed.endswith("set()\n")
