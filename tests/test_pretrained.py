"""The students that come with the package."""

import shutil
import subprocess
import sys
from pathlib import Path

import edfio
import numpy as np
import pytest

import stgraph_kd
from stgraph_kd import InputError, pretrained
from stgraph_kd.cli import main
from stgraph_kd.io import find_nights
from stgraph_kd.models import load_network
from stgraph_kd.staging import Stager
from tests.firmware import emulate

pytestmark = pytest.mark.filterwarnings("ignore::stgraph_kd.InputWarning")


def test_both_fit_into_500_kb_and_name_no_path():
    files = [
        path
        for name in pretrained.PACKAGED_STUDENTS
        for path in (pretrained.FOLDER / name).iterdir()
    ]
    assert sum(path.stat().st_size for path in files) < 500_000
    assert not any(b"benchmarks/" in path.read_bytes() for path in files)


@pytest.mark.parametrize("name", pretrained.PACKAGED_STUDENTS)
def test_a_night_is_staged_from_a_channel_that_is_named(
    name, strangers, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    Path(name).mkdir()  # People call their folder of recordings so.
    main(["stage", name, str(strangers / "sim1-001.edf"), "--out", "staged"])
    printed = capsys.readouterr().out
    assert "from F3-M2" in printed and "Sleep-EDF" in printed and "healthy" in printed
    assert len(Path("staged/sim1-001.csv").read_text().splitlines()) == 1 + 120


def test_a_dead_channel_is_passed_over_and_a_named_one_is_not(strangers, tmp_path):
    night = edfio.read_edf(strangers / "sim1-001.edf")
    dead = next(signal for signal in night.signals if "F3" in signal.label)
    dead.update_data(0 * dead.data, keep_physical_range=True)
    night.write(tmp_path / "night.edf")
    picked = Stager("sleep-edf").stage(tmp_path / "night.edf")
    assert picked.channels == ("C3-M2",) and np.mean(picked.stages >= 0) > 0.9
    named = Stager("sleep-edf", channels=["F3-M2"]).stage(tmp_path / "night.edf")
    assert named.channels == ("F3-M2",) and (named.stages < 0).all()
    with pytest.raises(InputError, match="reads one EEG channel"):
        Stager("sleep-edf", channels=["F3-M2", "C3-M2"])


def test_evaluate_scores_the_channel_that_stage_reads(strangers, tmp_path):
    nights = shutil.copytree(strangers, tmp_path / "nights")
    for path in nights.glob("*.edf"):
        night = edfio.read_edf(path, lazy_load_data=False)
        dead = next(signal for signal in night.signals if "F3" in signal.label)
        dead.update_data(0 * dead.data, keep_physical_range=True)
        night.write(path)
    chosen = stgraph_kd.evaluate("sleep-edf", nights, tmp_path / "chosen", report=False)
    named = stgraph_kd.evaluate(
        "sleep-edf", strangers, tmp_path / "named", channels=["C3-M2"], report=False
    )
    assert chosen["channels"] == {"student": ["C3-M2"]}
    assert chosen["student"]["confusion"] == named["student"]["confusion"]


def test_one_is_used_only_when_it_is_named(strangers, tmp_path):
    with pytest.raises(InputError, match=r"is no model. Name one first.*sleep-edf"):
        stgraph_kd.stage(strangers / "sim1-001.edf", strangers, tmp_path / "staged")
    unscored = tmp_path / "unscored"
    shutil.copytree(strangers, unscored, ignore=shutil.ignore_patterns("*.txt", "*.csv"))
    with pytest.raises(InputError, match="stgraph-kd stage sleep-edf"):
        stgraph_kd.study(unscored, tmp_path / "run")


def test_its_people_are_never_tested_and_nothing_is_written_into_the_package(
    strangers, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    before = set(pretrained.FOLDER.glob("sleep*/**/*"))
    rows = ["recording,hypnogram"]
    for night, name in zip(find_nights(strangers), ("SC4012E0-PSG", "new"), strict=True):
        rows.append(f"{shutil.copy(night.recording, f'{name}.edf')},{night.hypnogram}")
    Path("nights.csv").write_text("\n".join(rows))
    results = stgraph_kd.evaluate("sleep-edf", "nights.csv", report=False)
    assert results["left_out"] == ["SC01"] and results["split"]["test"] == ["new"]
    assert results["channels"] == {"student": ["F3-M2"]}
    assert Path(results["folder"]).parent == Path("evaluations")
    assert set(pretrained.FOLDER.glob("sleep*/**/*")) == before


@pytest.mark.parametrize("name", pretrained.PACKAGED_STUDENTS)
def test_it_is_fine_tuned_by_its_name(name, cohort, tmp_path):
    options = {"method": "scratch", "channels": ["C3-M2"], "passes": 1, "learning_rate": 1e-8}
    stgraph_kd.train(cohort, tmp_path / "run", init=name, report=False, **options)
    folders = tmp_path / "run", pretrained.FOLDER / name
    tuned, packaged = (load_network(folder / "student.safetensors") for folder in folders)
    np.testing.assert_allclose(
        tuned.narrow.weight.detach(), packaged.narrow.weight.detach(), atol=1e-5
    )
    assert tuned.spec.causal == name.endswith("-live")
    assert f'init = "{name}"' in (tmp_path / "run/config.toml").read_text()


def test_it_finds_the_stages_of_real_patients(shared, tmp_path):
    tool = shared.parent / "tools/waveforms_to_edf.py"
    subprocess.run([sys.executable, tool, shared / "ucddb-epochs", tmp_path / "n"], check=True)
    results = stgraph_kd.evaluate(
        "sleep-edf", tmp_path / "n", tmp_path / "out", trust_labels=True, report=False
    )
    assert results["student"]["accuracy"] > 0.6


@pytest.mark.slow
def test_the_live_one_passes_its_self_test_on_a_cortex_m4(tmp_path):
    source, header = stgraph_kd.export("sleep-edf-live", tmp_path / "band.c", rate=250)
    chip = emulate(source)
    assert chip.self_test_failures == 0
    assert chip.stack <= int(header.read_text().split("BAND_STACK_BYTES ")[1].split()[0])
