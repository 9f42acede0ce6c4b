"""Released run folders keep opening. They are from simulated nights, without reports and logs.

`format_1` to `format_4` are whole studies, and `format_1_models` has a run of each other kind of
network. Each `answers.npz` holds what its release computed with these weights.
"""

import shutil
from pathlib import Path

import edfio
import numpy as np
import optuna
import pytest
import torch

import stgraph_kd
from stgraph_kd.config import TrainSettings
from stgraph_kd.experiment.run_identity import describe_inputs
from stgraph_kd.experiment.setup import set_up
from stgraph_kd.exporting.deployed import DeployedNetwork
from stgraph_kd.models import load_network
from stgraph_kd.report import figures, write
from stgraph_kd.runs import open_run
from stgraph_kd.staging import Stager
from tests.helpers.nights import CHANNELS
from tests.helpers.paths import TESTS

each_run = pytest.mark.parametrize(
    "folder",
    [
        TESTS / "format_1",
        TESTS / "format_2",
        TESTS / "format_3",
        TESTS / "format_4",
        *sorted(filter(Path.is_dir, (TESTS / "format_1_models").iterdir())),
    ],
    ids=lambda folder: folder.name,
)


@pytest.fixture
def stored(tmp_path):
    return Path(shutil.copytree(TESTS / "format_1", tmp_path / "stored"))


@each_run
def test_weights_and_exports_still_give_the_released_answers(folder, tmp_path):
    answers = {
        name: values
        for file in TESTS.glob("*/answers.npz")
        for name, values in np.load(file).items()
    }
    model, _ = stgraph_kd.export(folder, tmp_path / "again.onnx")
    signals = Stager(model).card.reference_input(45)
    np.testing.assert_allclose(
        Stager(model).probabilities(signals), answers[f"{folder.name} student"], atol=1e-3
    )
    for role in ("teacher", "student"):
        with torch.no_grad():
            now, _ = DeployedNetwork(load_network(folder / f"{role}.safetensors"))(
                torch.from_numpy(signals)
            )
        # Those releases rounded their Fourier basis more coarsely.
        np.testing.assert_allclose(now, answers[f"{folder.name} {role}"], atol=5e-4)


@each_run
@pytest.mark.slow
def test_each_run_stages_evaluates_and_teaches(folder, strangers, cohort, tmp_path):
    assert len(stgraph_kd.stage(folder, strangers, tmp_path / "staged").written) == 2
    scores = stgraph_kd.evaluate(folder, strangers, tmp_path / "scores", report=False)["student"]
    assert np.sum(scores["confusion"]) == 240
    taught = stgraph_kd.train(
        cohort, tmp_path / "new", teacher=folder, passes=1, student_width=4, report=False
    )
    assert taught["teacher"]["parameters"] == open_run(folder).results["teacher"]["parameters"]


def test_its_figures_and_trials_open(stored):
    assert {"confusion", "heads", "movement", "sensitivity"} <= figures(stored).keys()
    study = optuna.load_study(study_name=None, storage=f"sqlite:///{stored}/study.db")
    assert study.best_trial.number == 1


def test_it_remembers_whom_it_has_seen(stored, cohort):
    assert len(stgraph_kd.evaluate(stored, cohort, report=False)["left_out"]) == 3


@pytest.mark.parametrize("option", ["teacher", "init"])
@pytest.mark.slow
def test_a_new_run_starts_from_it(stored, cohort, tmp_path, option):
    results = stgraph_kd.train(cohort, tmp_path / "new", passes=1, report=False, **{option: stored})
    weights = load_network(tmp_path / "new/teacher.safetensors")
    assert weights.spec.width == load_network(stored / "teacher.safetensors").spec.width
    # A network that is trained on gets today's artefact detector.
    assert (results["teacher"]["parameters"] == 1175) == (option == "teacher")


def test_other_data_is_refused_with_the_way_to_go_on(stored, cohort):
    with pytest.raises(stgraph_kd.InputError, match=r"begun by stgraph_kd 0\.1.* `init` "):
        stgraph_kd.study(cohort, stored, config=stored / "config.toml")


def test_a_new_report_does_not_call_its_files_changed(stored, caplog):
    (stored / "report.html").write_text("of that release")
    write(stored)
    assert "changed" not in caplog.text and (stored / "kept-1/report.html").exists()


def hashes_of(data):
    """What a run stores to know its nights again: in run.json, and by subject in seen.json."""
    settings = TrainSettings(trust_labels=True)
    with set_up([data], data.with_name("unused"), settings) as experiment:
        return describe_inputs(experiment)["nights"], {
            n.subject: n.content for n in experiment.data.nights
        }


def write_whole_numbers(folder):
    """Nights whose bytes are the same on every processor."""
    folder.mkdir()
    for seed in range(3):
        digital = np.random.RandomState(seed).randint(-999, 999, 60_000).astype(np.int16)
        signal = edfio.EdfSignal.from_digital(
            digital, 100, label="C3-M2", physical_dimension="uV", physical_range=(-2000, 2000)
        )
        edfio.Edf([signal]).write(folder / f"SC4{seed}01E0.edf")
        (folder / f"SC4{seed}01E0.txt").write_text("W\nN1\nN2\nN3\nREM\n" * 4)
    return folder


def test_nights_have_the_hashes_that_every_release_gave_them(tmp_path):
    nights, contents = hashes_of(write_whole_numbers(tmp_path / "nights"))
    assert list(nights.values()) == ["ee9eeec1e5a0073e", "56ac8f27cda3148f", "79ca2c557e870807"]
    assert contents["SC00"] == "2d24375174f5e761f5d7a2446617937a"


def simulated_again(stored, channels=CHANNELS):
    """The nights of a stored study. Their last bits depend on the processor, so it is given the
    hashes of these. The test above shows that hashing itself has not changed."""
    data = stored.with_name("simulated")
    stgraph_kd.simulate(data, subjects=4, hours=0.5, channels=channels)
    nights, contents = hashes_of(data)
    run = open_run(stored)
    record = run.stored_json("run.json")
    assert record["work"]["nights"].keys() == nights.keys()
    record["work"]["nights"] = nights
    run.write_json("run.json", record)
    if record["format"] == 1:  # Later formats know a night by its signature too.
        seen = run.stored_json("seen.json")["nights"]
        seen = [night | {"content": contents[night["subject"]]} for night in seen]
        run.write_json("seen.json", {"nights": seen})
    return data


@pytest.fixture
def data(stored):
    return simulated_again(stored, ("F3-M2", "C3-M2", "E1-M2"))


def test_a_study_of_format_1_is_finished_already_and_is_not_extended(stored, data):
    options = {"config": stored / "config.toml", "workers": 1}
    before = {path: path.read_bytes() for path in stored.rglob("*") if path.is_file()}
    assert stgraph_kd.study(data, stored, report=False, **options) == open_run(stored).results
    with pytest.raises(stgraph_kd.InputError, match="To go on from its weights"):
        stgraph_kd.study(data, stored, trials=3, **options)
    assert before == {path: path.read_bytes() for path in stored.rglob("*") if path.is_file()}


def test_it_hands_on_its_split_and_knows_a_renamed_night(stored, data, tmp_path):
    results = stgraph_kd.train(data, tmp_path / "new", passes=1, init=stored, seed=9, report=False)
    assert results["split"]["test"] == open_run(stored).results["split"]["test"]
    for ending in (".edf", ".txt"):
        shutil.copy(data / f"sim0-001{ending}", tmp_path / f"SC4991E0{ending}")
    with pytest.raises(stgraph_kd.InputError, match="has seen all"):
        stgraph_kd.evaluate(stored, tmp_path / "SC4991E0.edf")


def test_format_2_knows_a_cropped_copy_by_its_stored_signature(tmp_path):
    data = stgraph_kd.simulate(tmp_path / "simulated", subjects=4, hours=0.5, channels=CHANNELS)
    seen = open_run(TESTS / "format_2").results["split"]["train"][0]
    recording = edfio.read_edf(data / f"{seen}.edf")
    recording.slice_between_seconds(0, 1500)
    recording.write(tmp_path / "other.edf")
    stages = (data / f"{seen}.txt").read_text().splitlines()
    (tmp_path / "other.txt").write_text("\n".join(stages[:50]))
    with pytest.raises(stgraph_kd.InputError, match="has seen all"):
        stgraph_kd.evaluate(TESTS / "format_2", tmp_path / "other.edf", tmp_path / "scores")


def test_an_unfinished_study_of_format_2_keeps_its_trials_and_says_how_to_go_on(tmp_path):
    stored = shutil.copytree(TESTS / "format_2", tmp_path / "stored")
    data = simulated_again(stored)
    (stored / "results.json").unlink()
    with pytest.raises(stgraph_kd.InputError, match=r"finish it with stgraph_kd 0\.2"):
        stgraph_kd.study(data, stored, config=stored / "config.toml")
    assert optuna.load_study(study_name=None, storage=f"sqlite:///{stored}/study.db").trials


@pytest.mark.slow
def test_an_unfinished_study_of_format_3_resumes_as_it_began(tmp_path):
    stored = shutil.copytree(TESTS / "format_3", tmp_path / "stored")
    data = simulated_again(stored)
    before = open_run(stored).results
    for path in (stored / "results.json", *stored.glob("work/*final*"), *stored.glob("work/scr*")):
        path.unlink()
    after = stgraph_kd.study(data, stored, config=stored / "config.toml", workers=1, report=False)
    assert all(after[key] == before[key] for key in ("trials", "passes", "teachers", "split"))
    assert after["student"]["parameters"] == before["student"]["parameters"]
    trials = optuna.load_study(study_name=None, storage=f"sqlite:///{stored}/study.db").trials
    assert trials[0].distributions["beta"].log and trials[1].params["use_beta"] is False


@pytest.mark.slow
def test_a_study_of_format_3_is_extended_and_its_winner_trained_again(tmp_path):
    stored = shutil.copytree(TESTS / "format_3", tmp_path / "stored")
    data = simulated_again(stored)
    before = open_run(stored).results
    again = stgraph_kd.train(
        data, tmp_path / "again", config=stored / "config.toml", refit=False, report=False
    )
    assert again["knobs"] == before["knobs"]
    after = stgraph_kd.study(
        data, stored, config=stored / "config.toml", trials=3, workers=1, report=False
    )
    assert after["split"] == before["split"] and after["trials"][:2] == before["trials"]
    assert len(after["trials"]) == 3
