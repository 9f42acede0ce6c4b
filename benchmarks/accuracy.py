"""Accuracy on real band powers: trained on the 44 development subjects, scored on the 15 aside.

python benchmarks/accuracy.py unlabelled | variants | sizes | models | equals
"""

import logging
import warnings
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from common import (
    ASIDE,
    CORES,
    DEVELOPMENT,
    ROOT,
    SEEDS,
    WORK,
    nights_of,
    show,
)
from cyclopts import App
from loky import get_reusable_executor
from matplotlib.figure import Figure

import stgraph_kd
from stgraph_kd.config import ReadingSettings
from stgraph_kd.data.prepare import prepare
from stgraph_kd.drawing import ACCENT, INK, as_png, panels, styled
from stgraph_kd.io.cohorts.opening import open_cohort
from stgraph_kd.metrics import compare_methods, macro_f1
from stgraph_kd.models import load_network
from stgraph_kd.sleep import most_likely
from stgraph_kd.staging import Stager
from stgraph_kd.training.prediction import predict, sum_confusions

app = App()
development = nights_of("development", DEVELOPMENT)
aside = nights_of("aside", ASIDE)


def prepared(network: Any, data: Path) -> Any:
    cohort = open_cohort(data, ReadingSettings())
    cohort.choose_channels(network.spec.channels)
    return prepare(cohort, [network.front])


def score(weights: Path, data: Path = aside) -> float:
    network = load_network(weights)
    return 100 * float(macro_f1(sum_confusions(network, prepared(network, data))))


def _train(call: dict[str, Any]) -> Path:
    warnings.simplefilter("ignore", stgraph_kd.InputWarning)
    logging.getLogger("stgraph_kd").disabled = True
    stgraph_kd.train(**{"data": development, "threads": 1, **call})
    return call["out"]


def train_all(arms: dict[str, dict[str, Any]], *, taught: bool = False) -> dict[str, list[Path]]:
    """Each arm for each seed. With `taught`, all share one teacher for a seed."""
    calls = {
        name: [
            {"out": WORK / f"{name}-{seed}".replace(" ", "-"), "seed": seed, **options}
            | (
                {"teacher": WORK / f"default-settings-{seed}"}
                if taught and "method" not in options
                else {}
            )
            for seed in SEEDS
        ]
        for name, options in arms.items()
    }
    pending = {name: get_reusable_executor(CORES).map(_train, each) for name, each in calls.items()}
    return {name: list(runs) for name, runs in pending.items()}


def robustness(run: Path) -> dict[str, float]:
    """Percentages of stages that change, with the exported student."""
    stager = Stager(run)
    network = load_network(run / "student.safetensors")
    changed: dict[str, list[Any]] = {
        "against torch": [],
        "with 2 h of wake at each end": [],
        "given 90 minutes": [],
    }
    for night in prepared(network, aside):
        x = night.values("features")
        whole = most_likely(stager.probabilities(x))
        asleep = np.flatnonzero(night.stages > 0)
        # The night's own wake before and after sleep, repeated in order.
        wake = np.resize(np.r_[: asleep[0], asleep[-1] + 1 : len(x)], 240)
        padded = most_likely(stager.probabilities(np.concatenate([x[wake], x, x[wake]])))[240:-240]
        early = most_likely(stager.probabilities(x[:180]))[:175]
        for found, other in zip(
            changed.values(), (most_likely(predict(network, night)), padded, early), strict=True
        ):
            found.append(other != whole[: len(other)])
    worst = 100 * max(each.mean() for each in changed["with 2 h of wake at each end"])
    return {name: 100 * np.concatenate(each).mean() for name, each in changed.items()} | {
        "with wake, worst night": worst
    }


def report(runs: dict[str, list[Path]]) -> None:
    for name, each in runs.items():
        show(name, [score(run / "student.safetensors") for run in each])


@app.command
def unlabelled() -> None:
    """An Fpz-Cz student with labels for every fifth development subject."""
    few = {
        "data": nights_of("every-fifth", DEVELOPMENT[::5]),
        "student_channels": ["Fpz-Cz"],
        "refit": True,
    }
    taught = few | {"unlabelled": development}
    arms = {
        "few taught": taught,
        "few self-trained": taught | {"channels": ["Fpz-Cz"]},
        # It has the taught one's sequences, steps, scaling and augmentation.
        "few alone": taught | {"method": "scratch"},
        "few alone without the unlabelled": few | {"method": "scratch"},
    }
    report(train_all(arms))


@app.command
def variants() -> None:
    """What channel dropout and causality cost. The teacher is the default one."""
    report(train_all({"default settings": {}}))
    arms: dict[str, dict[str, Any]] = {
        "all channels": {},
        "one channel": {"student_channels": ["Fpz-Cz"]},
        "dropout": {"channel_dropout": 0.5},
        "causal": {"causal": True},
    }
    report(runs := train_all(arms, taught=True))
    scores = []
    for run in runs["dropout"]:
        scores.append(
            100 * stgraph_kd.evaluate(run, aside, channels=["Fpz-Cz"])["student"]["macro_f1"]
        )
    show("dropout, given Fpz-Cz alone", scores)


@styled
def draw_sizes(counts: list[int], scores: dict[str, Any]) -> Figure:
    """`scores` are [size, seed], with a teacher and alone."""
    figure, (axis,) = panels(1, (4.4, 2.6))
    for (label, values), colour in zip(scores.items(), (INK, ACCENT), strict=True):
        axis.plot(counts, np.mean(values, 1), "o-", color=colour, label=label)
        axis.plot(counts, values, ".", color=colour, alpha=0.35)
    axis.set(xscale="log", xlabel="parameters", ylabel="macro-F1 on the 15 subjects aside")
    axis.xaxis.set_major_formatter("{x:,.0f}")
    axis.legend()
    return figure


@app.command
def sizes() -> None:
    """Macro-F1 against parameters, drawn into docs/sizes.png. The teacher is the default one."""
    train_all({"default settings": {}})
    scores = {}
    for label, options in (("with a teacher", {}), ("alone", {"method": "scratch"})):
        arms = {
            f"{size} {label}": {"max_parameters": size, "passes": 20, **options}
            for size in (500, 1500, 5000, 20_000, 100_000)
        }
        runs = train_all(arms, taught=True).values()
        counts = [load_network(each[0] / "student.safetensors").parameter_count for each in runs]
        scores[label] = [[score(run / "student.safetensors") for run in each] for each in runs]
        for count, each in zip(counts, scores[label], strict=True):
            show(f"{count} parameters {label}", each)
    (ROOT / "docs/sizes.png").write_bytes(as_png(draw_sizes(counts, scores)))


@app.command
def equals() -> None:
    """The student alone against itself: twelve seeds, in every pair of two groups of three."""
    seeds = []
    for seed in range(12):
        run = _train({"out": WORK / f"equals-{seed}", "method": "scratch", "seed": seed})
        network = load_network(run / "student.safetensors")
        nights = prepared(network, aside)
        people = sorted({night.subject for night in nights})
        seeds.append(
            [sum_confusions(network, [n for n in nights if n.subject == p]) for p in people]
        )
    confusions = np.array(seeds)
    show("macro-F1", list(100 * macro_f1(confusions.sum(1))))

    def difference(first: Sequence[int], second: Sequence[int]) -> dict[str, Any]:
        arms = {"first": confusions[list(first)], "second": confusions[list(second)]}
        return compare_methods(arms, "first")["second"]["difference"]

    print("seeds 3 to 5 against 0 to 2:", difference(range(3), range(3, 6)))
    pairs = [(a, b) for a, b in combinations(combinations(range(12), 3), 2) if not set(a) & set(b)]
    claims = np.mean([difference(*pair)["established"] for pair in pairs])
    print(f"established in {claims:.1%} of {len(pairs):,} pairs")


@app.command
def models() -> None:
    """Each model that reads features, with its default teacher."""
    runs = train_all({f"model {name}": {"model": name} for name in ("graphsleepnet", "bstt")})
    for name, each in runs.items():
        for role in ("teacher", "student"):
            count = load_network(each[0] / f"{role}.safetensors").parameter_count
            scores = [score(run / f"{role}.safetensors") for run in each]
            show(f"{name}, {role} of {count:,} parameters", scores)


if __name__ == "__main__":
    app()
