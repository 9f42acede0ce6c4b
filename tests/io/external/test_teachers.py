"""Other stagers as teachers, with a scorer's labels or without any."""

import shutil
import warnings

import numpy as np
import pytest
import torch

import stgraph_kd
from stgraph_kd import Adapter, InputError, train
from stgraph_kd.cli import main
from stgraph_kd.models import load_network
from stgraph_kd.runs import open_run
from stgraph_kd.sleep import STAGES
from stgraph_kd.training.prediction import STAGE_WEIGHTS
from tests.helpers.nights import CHANNELS, write_features

SMALL = {"passes": 40, "teacher_width": 8, "student_width": 6, "report": False}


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
    again = write_features(tmp_path / "again", 8)
    scores = stgraph_kd.evaluate(tmp_path / "run", again, tmp_path / "e", report=False)
    assert len(scores["left_out"]) == 7


def test_folders_are_averaged_and_changed_ones_are_other_work(features, tmp_path, trainers):
    copy = shutil.copytree(features, tmp_path / "copy")
    folders = [
        split_off_labels(features, tmp_path / "a", blur=0),
        split_off_labels(copy, tmp_path / "b", blur=0.5),
    ]
    results = train(features, tmp_path / "run", teacher_outputs=folders, passes=1, report=False)
    assert results["reference"] == "a + b"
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


@pytest.mark.filterwarnings("ignore:.*stands for one person")
@pytest.mark.slow
def test_our_own_stages_beside_the_nights_teach_and_are_no_scorers(run, unscored, tmp_path):
    stgraph_kd.stage(run, unscored, unscored, edf=True)
    found = stgraph_kd.inspect(unscored)
    assert len(found.nights) == 6 and "no scorer's stages for 6 nights" in found.summary[-1]
    results = train(
        unscored,
        tmp_path / "run",
        teacher_outputs=unscored,
        passes=1,
        student_width=4,
        report=False,
    )
    assert results["reference"] == "unscored"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*stands for one person")
def test_yasa_teaches_from_its_own_channels_and_runs_once(
    unscored, tmp_path, trainers, monkeypatch
):
    import mne
    import yasa

    options = {"pretrained": "yasa", "channels": ["F3-M2", "O1-M2", "E1-M2"], "passes": 1}
    assert train(unscored, tmp_path / "run", report=False, **options)["reference"] == "yasa"
    night = trainers["student"][0].labelled[0]
    raw = mne.io.read_raw_edf(night.source.recording, preload=True, verbose="error")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        direct = yasa.SleepStaging(raw, eeg_name="C3-M2", eog_name="E1-M2").predict().proba
    weighed = night.pseudo_labels * STAGE_WEIGHTS
    weighed /= weighed.sum(1, keepdims=True)
    assert np.median(np.abs(weighed - direct.to_numpy()).max(1)) < 1e-3
    monkeypatch.setattr("loky.ProcessPoolExecutor.submit", None)
    assert train(unscored, tmp_path / "again", report=False, **options)["reference"] == "yasa"


def trained_module():
    module = torch.nn.Sequential(
        torch.nn.Flatten(), torch.nn.BatchNorm1d(20), torch.nn.Linear(20, 5)
    )
    module[2].weight.data = torch.eye(5).repeat(1, len(CHANNELS))
    return module


@pytest.mark.filterwarnings("ignore:The spatial term is dropped")
@pytest.mark.parametrize("has_labels", [True, False])
def test_a_pretrained_model_stays_exactly_as_it_is(features, tmp_path, has_labels):
    if not has_labels:
        split_off_labels(features, tmp_path / "unused")
    module = trained_module()
    adapter = Adapter(module, scale=1.0, pretrained=True)
    results = train(
        features,
        tmp_path / "run",
        teacher_adapter=adapter,
        passes=40,
        student_width=6,
        report=False,
    )
    kept = load_network(tmp_path / "run/teacher.safetensors", adapter).module
    torch.testing.assert_close(kept.state_dict(), module.state_dict(), atol=0, rtol=0)
    assert results["student"]["macro_f1"] > 0.9
    assert results["reference"] == (None if has_labels else "the teacher")
    with pytest.raises(InputError, match="must learn"):
        train(features, tmp_path / "other", teacher_adapter=adapter, student_adapter=adapter)
