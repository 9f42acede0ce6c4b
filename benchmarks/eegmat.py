"""Distillation outside sleep: rest against mental arithmetic, on eight real EEG channels.

Every person is tested once, in six folds, with five seeds. Teacher and student are PyG's
GraphSAGE. The student alone and both kinds of distillation get the same number of trials, which
the validation people choose among.
"""

import json
import logging
import shutil
from pathlib import Path

import mne
import numpy as np
import torch
from common import SHARED, WORK
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GraphSAGE

from stgraph_kd import tune_models
from stgraph_kd.data import epochs_to_graphs
from stgraph_kd.distill import GraphClassifier, run_model
from stgraph_kd.metrics import compare_methods, confusion_matrix, macro_f1

FOLDS = 6
SEEDS = 5
TRIALS = 5
TRIAL_SECONDS = 5
ARMS = {
    "logits alone": {"beta": 0.0, "gamma": 0.0},
    "with the graph terms": {},
    "student alone": {"method": "scratch"},
}


def read_person(path: Path) -> list[Data]:
    arrays = np.load(path)
    sfreq = int(arrays["sfreq"])
    volts = 1e-6 * arrays["scale_uv"] * arrays["signals"]
    trials = np.concatenate(np.split(volts, 30 // TRIAL_SECONDS, axis=-1))
    y = np.tile(arrays["condition"] == "arithmetic", 30 // TRIAL_SECONDS)
    info = mne.create_info(arrays["channels"].tolist(), sfreq, "eeg")
    return epochs_to_graphs(mne.EpochsArray(trials, info, verbose="error"), y, neighbours=4)


def confusions(model: torch.nn.Module, people: list[list[Data]]) -> list[list[list[int]]]:
    batches = map(Batch.from_data_list, people)
    with torch.no_grad():
        return [
            confusion_matrix(batch.y, run_model(model, batch).logits.argmax(1), 2).tolist()
            for batch in batches
        ]


def one_fold(people: list[list[Data]], fold: int, seed: int) -> dict[str, list]:
    def part(*folds: int) -> list[list[Data]]:
        return [person for each in folds for person in people[(fold + each) % FOLDS :: FOLDS]]

    train = [graph for person in part(*range(2, FOLDS)) for graph in person]
    validation = [graph for person in part(1) for graph in person]
    counts = torch.cat([graph.y for graph in train]).bincount()
    torch.manual_seed(seed * FOLDS + fold)
    teacher, student = (GraphClassifier(GraphSAGE(9, width, 2), 2) for width in (64, 8))
    found = {}
    for name, options in ARMS.items():
        out = WORK / "eegmat/study"
        shutil.rmtree(out, ignore_errors=True)
        tuned = tune_models(
            teacher,
            student,
            train,
            validation,
            out,
            trials=TRIALS,
            prune=False,
            class_weights=counts.sum() / (2 * counts),
            pretrained="teacher" in found,
            seed=seed,
            **options,
        )
        if "teacher" not in found:
            teacher = tuned.teacher
            found["teacher"] = confusions(teacher, part(0))
        found[name] = confusions(tuned.student, part(0))
    return found


def main() -> None:
    logging.getLogger("stgraph_kd").setLevel(logging.WARNING)
    people = [read_person(path) for path in sorted((SHARED / "data/eegmat").glob("*.npz"))]
    (WORK / "eegmat").mkdir(parents=True, exist_ok=True)
    by_arm: dict[str, list[list]] = {
        name: [[] for _ in range(SEEDS)] for name in ("teacher", *ARMS)
    }
    for seed in range(SEEDS):
        for fold in range(FOLDS):
            if not (kept := WORK / f"eegmat/{seed}-{fold}.json").exists():
                kept.write_text(json.dumps(one_fold(people, fold, seed)))
            for name, matrices in json.loads(kept.read_text()).items():
                by_arm[name][seed] += matrices
    arrays = {name: np.array(each) for name, each in by_arm.items()}
    for name, row in compare_methods(arrays, "student alone").items():
        seeds = ", ".join(f"{100 * macro_f1(each.sum(0)):.1f}" for each in arrays[name])
        print(f"{name}: macro-F1 {100 * row['macro_f1']:.1f} ({seeds})", row.get("difference", ""))


if __name__ == "__main__":
    main()
