"""What a study finds, and what it costs. All but `planted` are on real data.

python benchmarks/studies.py default | excerpts | gains | small | speed | pruning
    | planted | ablation | comparison
"""

import logging
import os
import sys
import tempfile
from pathlib import Path

import amplifiers
import numpy as np
import torch
from accuracy import aside, development, prepared, robustness, score
from common import (
    BANDS,
    COMMAND,
    CORES,
    DEVELOPMENT,
    ROOT,
    SEEDS,
    WORK,
    nights_of,
    process,
    released,
    show,
)
from cyclopts import App
from teachers import differences, scored, two_recorders, with_labels_of
from torch import nn
from torch_geometric.data import Data

import stgraph_kd
from stgraph_kd.distill import Distiller
from stgraph_kd.exporting.cached_onnx import cached_onnx_path
from stgraph_kd.io import find_nights
from stgraph_kd.metrics import graph_variability
from stgraph_kd.models import load_network
from stgraph_kd.report.summary import summary
from stgraph_kd.runs import open_run
from stgraph_kd.training.prediction import night_outputs
from stgraph_kd.tuning.pruner import rank_correlation

sys.path.insert(0, str(ROOT))
from tests.helpers import coupling

app = App()
RELEASE = "7012f08"


def run_command(*call: object, commit: str | None = None) -> float:
    """Return the seconds of a command, run by this code or by that of a commit."""
    source = released(commit) if commit else ROOT
    environment = os.environ | {"PYTHONPATH": str(source)}
    return process(*COMMAND, *call, env=environment, cwd=source).seconds


def finished(
    command: str, data: Path, name: str, *flags: object, commit: str | None = None
) -> Path:
    out = WORK / name
    if not (out / "results.json").exists():
        call = command, data, "--out", out, "--workers", CORES, *flags
        print(f"{name}: {run_command(*call, commit=commit) / 60:.1f} minutes", flush=True)
    return out


def studied(
    name: str, data: Path, held_out: Path, *flags: object, commit: str | None = None
) -> list[Path]:
    """Run a study for each seed, and score its two students on other subjects."""
    runs = [
        finished("tune", data, f"{name}-{seed}", "--seed", seed, *flags, commit=commit)
        for seed in SEEDS
    ]
    print(name)
    for run in map(open_run, runs):
        results = run.results
        states = [trial["state"] for trial in results["trials"]]
        print(
            f"{results['student']['parameters']} parameters, {states.count('pruned')} trials "
            f"pruned: {results['method']} {results['knobs']}"
        )
    # Where the student alone has won, it is the student.
    alone = [
        cached_onnx_path(open_run(run), "scratch")
        if (run / "scratch.safetensors").exists()
        else run
        for run in runs
    ]
    arms = {"alone": scored("alone", alone, held_out), "student": scored("student", runs, held_out)}
    differences(arms, "alone")
    return runs


@app.command
def default() -> None:
    """The default study."""
    runs = studied("study", development, aside)
    for name in ("teacher", "before_refit/teacher", "before_refit/student"):
        show(name, [score(run / f"{name}.safetensors") for run in runs])
    teachers = [load_network(run / "teacher.safetensors") for run in runs]
    graphs = [
        [graph_variability(night_outputs(t, night).adjacency) for night in prepared(t, aside)]
        for t in teachers
    ]
    for key in ("entropy", "variance_share"):
        show(f"teacher's {key}", [np.mean([night[key] for night in each]) for each in graphs], 3)
    changes = [robustness(run) for run in runs]
    for key in changes[0]:
        show(f"% of stages changed {key}", [each[key] for each in changes])


@app.command
def excerpts(*, release: bool = False) -> None:
    """The default study on the excerpts, by this code or by version 0.3.1."""
    name, commit = ("released-excerpt-study", RELEASE) if release else ("excerpt-study", None)
    studied(name, amplifiers.development, amplifiers.aside, commit=commit)


@app.command
def gains(*cases: str) -> None:
    """The default study where a teacher knows more: `no-labels`, `few-labels`, `new-recorder`."""
    cassette, telemetry, held_out = two_recorders()
    every_fifth = nights_of("every-fifth", DEVELOPMENT[::5])
    calls = {
        "no-labels": (with_labels_of([], others=True), amplifiers.aside, "--pretrained", "yasa"),
        "few-labels": (
            *(every_fifth, aside),
            *("--student-channels", "Fpz-Cz", "--unlabelled", development),
        ),
        "new-recorder": (
            *(cassette, held_out),
            *("--unlabelled", telemetry, "--trust-labels", "--no-refit"),
        ),
    }
    for case in cases or calls:
        studied(f"study-{case}", *calls[case])


@app.command
def small() -> None:
    """The same within 2,200 parameters."""
    studied("small-study", development, aside, "--max-parameters", 2200)


@app.command
def speed() -> None:
    """The default study against that of version 0.3.1, on 15 and on 59 subjects. Use idle cores."""
    for data in (aside, BANDS):
        with tempfile.TemporaryDirectory(dir=WORK) as folder:
            before = run_command("tune", data, "--out", f"{folder}/before", commit=RELEASE)
            now = run_command("tune", data, "--out", f"{folder}/now")
            print(
                f"{data.name}: {now:.0f} s against {before:.0f} s, {now / before:.2f}", flush=True
            )
            before, now = (
                min(run_command("report", f"{folder}/before", commit=commit) for _ in range(2))
                for commit in (RELEASE, None)
            )
            print(f"  its report: {now:.1f} s against {before:.1f} s, {now / before:.2f}")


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


def compared(name: str, data: Path, held_out: Path, config: str, *flags: object) -> None:
    """Train and tune on `data`, and test on the other folder."""
    rows = [f"{night.recording},{night.hypnogram or ''}," for night in find_nights(data)]
    rows += [f"{night.recording},{night.hypnogram or ''},test" for night in find_nights(held_out)]
    manifest = WORK / f"{name}.csv"
    manifest.write_text("\n".join(["recording,hypnogram,split", *rows]))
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
    compared("ablation", development, aside, config, "--seeds", 5)


@app.command
def comparison(*, excerpts: bool = False) -> None:
    """Every method, the baseline too, with eight trials, on the band powers or the excerpts."""
    flags = "--seeds", 3, "--trials", 8
    if excerpts:
        compared("excerpt-comparison", amplifiers.development, amplifiers.aside, "", *flags)
    else:
        compared("comparison", development, aside, "", *flags)


if __name__ == "__main__":
    app()
