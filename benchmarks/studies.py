"""What a study finds, and what it costs. All but `planted` are on real band powers.

python benchmarks/studies.py default | small | speed | pruning | planted
    | ablation | comparison
"""

import logging
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from accuracy import aside, development, prepared, robustness, score
from common import BANDS, COMMAND, ROOT, SEEDS, WORK, process, released, show
from cyclopts import App
from teachers import differences, scored
from torch import nn
from torch_geometric.data import Data

import stgraph_kd
from stgraph_kd.distill import Distiller
from stgraph_kd.exporting.beside import as_onnx
from stgraph_kd.metrics import graph_liveliness
from stgraph_kd.models import load_network
from stgraph_kd.report.summary import summary
from stgraph_kd.runs import open_run
from stgraph_kd.training.prediction import night_outputs
from stgraph_kd.tuning.pruner import rank_correlation

sys.path.insert(0, str(ROOT))
from tests import test_planted_coupling as coupling

app = App()
RELEASE = "7012f08"


def finished(command: str, data: Path, name: str, *flags: object) -> Path:
    if not ((out := WORK / name) / "results.json").exists():
        seconds = process(*COMMAND, command, data, "--out", out, *flags).seconds
        print(f"{name}: {seconds / 60:.1f} minutes", flush=True)
    return out


def studied(name: str, *flags: object) -> list[Path]:
    """On the development subjects, scored on those aside."""
    runs = [finished("tune", development, f"{name}-{s}", "--seed", s, *flags) for s in SEEDS]
    for run in map(open_run, runs):
        results = run.results
        states = [trial["state"] for trial in results["trials"]]
        print(
            f"{results['student']['parameters']} parameters, {states.count('pruned')} trials "
            f"pruned: {results['method']} {results['knobs']}"
        )
    # Where the student alone has won, it is the student.
    alone = [
        as_onnx(open_run(run), "scratch") if (run / "scratch.safetensors").exists() else run
        for run in runs
    ]
    arms = {"alone": scored("alone", alone, aside), "student": scored("student", runs, aside)}
    differences(arms, "alone")
    for name in ("teacher", "before_refit/teacher", "before_refit/student"):
        show(name, [score(run / f"{name}.safetensors") for run in runs])
    return runs


@app.command
def default() -> None:
    """The default study."""
    runs = studied("study")
    teachers = [load_network(run / "teacher.safetensors") for run in runs]
    graphs = [
        [graph_liveliness(night_outputs(t, night).adjacency) for night in prepared(t, aside)]
        for t in teachers
    ]
    for key in ("entropy", "variance_share"):
        show(f"teacher's {key}", [np.mean([night[key] for night in each]) for each in graphs], 3)
    changes = [robustness(run) for run in runs]
    for key in changes[0]:
        show(f"% of stages changed {key}", [each[key] for each in changes])


@app.command
def small() -> None:
    """The same within 2,200 parameters."""
    studied("small-study", "--max-parameters", 2200)


@app.command
def speed() -> None:
    """The default study against that of version 0.3.1, on 15 and on 59 subjects. Use idle cores."""
    for data in (aside, BANDS):
        seconds = []
        for source in (released(RELEASE), ROOT):
            environment = os.environ | {"PYTHONPATH": str(source)}
            with tempfile.TemporaryDirectory(dir=WORK) as out:
                call = *COMMAND, "tune", data, "--out", out
                seconds.append(process(*call, env=environment, cwd=source).seconds)
        before, now = seconds
        print(f"{data.name}: {now:.0f} s against {before:.0f} s, {now / before:.2f}", flush=True)


@app.command
def pruning() -> None:
    """Without pruning: the rank correlation of each validation's log loss with the final one."""
    flags = "--trials", 20, "--no-prune", "--no-refit", "--student-passes", 1
    for seed in SEEDS:
        default_study = WORK / f"study-{seed}"
        own = "--seed", seed, "--teacher", default_study
        trials = open_run(finished("tune", development, f"unpruned-{seed}", *own, *flags)).results
        early = np.array([trial["scores"] for trial in trials["trials"]])
        final = np.array([trial["log_loss"] for trial in trials["trials"]])
        print("by tenths:", [round(rank_correlation(step, final), 2) for step in early.T])


class _OfGraphs(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, data: Data) -> object:
        return self.model(data.x.unflatten(0, (-1, coupling.CHANNELS)))


@app.command
def planted() -> None:
    """Simulated. The class lies in which channels are coupled, and 60 trials are labelled.

    Only a strong spatial term teaches that. Its range here is mostly too weak, and the paper's
    trial, which would give it away, is left out of the verdict.
    """
    logging.getLogger("stgraph_kd").disabled = True
    torch.set_num_threads(1)
    edges = torch.ones(coupling.CHANNELS, coupling.CHANNELS).nonzero().T

    def graphs(count: int) -> list[Data]:
        return [Data(x, edges, y=y[None]) for x, y in zip(*coupling.trials(count), strict=True)]

    for seed in range(5):
        torch.manual_seed(seed)
        teacher = coupling.train(
            coupling.Coupling(32), Distiller("scratch"), *coupling.trials(4000)
        )
        with tempfile.TemporaryDirectory() as out:
            tuned = stgraph_kd.tune_models(
                _OfGraphs(teacher),
                _OfGraphs(coupling.Coupling(4)),
                graphs(60),
                graphs(300),
                out,
                trials=20,
                passes=150,
                batch_size=60,
                learning_rate=0.02,
                pretrained=True,
                seed=seed,
            )
            trials = [trial for trial in tuned.study.trials if trial.value is not None]
        drawn = [trial for trial in trials if trial.user_attrs["origin"] == "drawn"]
        x, y = coupling.trials(2000)
        right = [
            (n.model(x).logits.argmax(1) == y).float().mean() for n in (tuned.student, tuned.alone)
        ]
        print(
            f"seed {seed}: beta {tuned.weights['beta']:.2f}; of the best drawn trial "
            f"{min(drawn, key=lambda trial: trial.value).params['beta']:.2f}; "
            f"test accuracy {right[0]:.0%}, alone {right[1]:.0%}",
            flush=True,
        )


def compared(name: str, config: str, *flags: object) -> None:
    """Trained and tuned on the development subjects, and tested on those aside."""
    rows = [f"{path}," for path in sorted(development.iterdir())]
    rows += [f"{path},test" for path in sorted(aside.iterdir())]
    (manifest := WORK / "aside-tested.csv").write_text("\n".join(["recording,split", *rows]))
    (options := WORK / f"{name}.toml").write_text(config)
    run = finished("compare", manifest, name, "--config", options, "--folds", 1, *flags)
    print(summary(open_run(run).results))


@app.command
def ablation() -> None:
    """One teacher. Each row adds a part to the one before."""
    config = """
        [variants]
        logits = { beta = 0, gamma = 0, freeze_teacher = true }
        "+ temporal" = { beta = 0, freeze_teacher = true }
        "+ spatial" = { beta = 5, freeze_teacher = true }
        "+ update" = { beta = 5 }
    """
    compared("ablation", config, "--seeds", 5)


@app.command
def comparison() -> None:
    """Every method, the student alone too, with eight trials."""
    compared("comparison", "", "--seeds", 3, "--trials", 8)


if __name__ == "__main__":
    app()
