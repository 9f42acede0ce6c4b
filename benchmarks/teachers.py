"""Teachers that know more than the student's own labels and channels. All data are real.

Students are refitted on all development subjects, and scored on those aside against the scorer.

python benchmarks/teachers.py no-labels | few-labels | new-cohort | one-channel
"""

from pathlib import Path

import numpy as np
from amplifiers import aside, confusion, development, nights_in, outside, score
from common import (
    ASIDE,
    DEVELOPMENT,
    SHARED,
    WORK,
    linked,
    nights_of,
    show,
    subject_of,
    subjects_in,
    trained,
)
from cyclopts import App

from stgraph_kd.metrics import compare_methods
from stgraph_kd.metrics.scores import Array
from stgraph_kd.staging import Stager

app = App()
GSSC = SHARED / "data/sleep-edf-excerpts-gssc"
WAVELETS = SHARED / "data/sleep-edf-wavelets"
ALONE = "--method", "scratch"


def by_subject(answers: dict[Path, Array], folder: Path) -> Array:
    """[subject, 6, 6]"""
    nights = nights_in(folder)
    return np.array(
        [
            sum(confusion(nights[p].stages, answers[p]) for p in nights if subject_of(p) == subject)
            for subject in subjects_in(folder)
        ]
    )


def scored(title: str, runs: list[Path], folder: Path) -> Array:
    """Prints the macro-F1, and returns [seed, subject, 6, 6]."""
    seeds = []
    for stager in map(Stager, runs):
        answers = {
            path: stager.probabilities(
                night.signals[:, [night.channels.index(name) for name in stager.card.channels]]
            )
            for path, night in nights_in(folder).items()
        }
        seeds.append(by_subject(answers, folder))
    show(title, [score(each.sum(0)) for each in seeds])
    return np.array(seeds)


def differences(arms: dict[str, Array], baseline: str) -> None:
    rows = compare_methods({name: each[..., :5, :5] for name, each in arms.items()}, baseline)
    for name, row in rows.items():
        if gap := row.get("difference"):
            interval = np.round(100 * np.array(gap["interval"] or []), 2).tolist()
            print(f"  {name} against {baseline}: {100 * gap['macro_f1']:+.2f} {interval}")


def with_labels_of(subjects: list[str], *, others: bool) -> Path:
    """The development excerpts, of which only these subjects keep their hypnograms."""
    files = [
        path
        for path in development.iterdir()
        if subject_of(path) in subjects or (others and "PSG" in path.name)
    ]
    return linked(f"excerpts-{len(subjects)}-scored-{'among-all' if others else 'alone'}", files)


@app.command
def no_labels() -> None:
    """Excerpts without any hypnogram."""
    unscored = with_labels_of([], others=True)
    for name, flags in (("yasa", ("--pretrained", "yasa")), ("gssc", ("--teacher-outputs", GSSC))):
        print(f"{name} itself: {score(by_subject(outside(name, aside), aside).sum(0)):.2f}")
        scored(f"from {name}", trained(f"from {name}", unscored, "--refit", *flags), aside)
        runs = trained(f"from {name} alone", unscored, "--refit", *flags, *ALONE)
        scored(f"from {name}, without our teacher between", runs, aside)


@app.command
def few_labels() -> None:
    """Excerpts with the hypnograms of three subjects, and with or without a stager for the rest."""
    three = subjects_in(development)[::4]
    runs = trained("three scored", with_labels_of(three, others=False), "--refit")
    scored("three subjects' labels", runs, aside)
    mixed = with_labels_of(three, others=True)
    runs = trained(
        "three scored and unlabelled",
        with_labels_of(three, others=False),
        "--refit",
        "--unlabelled",
        development,
    )
    scored("with the rest as unlabelled nights", runs, aside)
    for name, flags in (("yasa", ("--pretrained", "yasa")), ("gssc", ("--teacher-outputs", GSSC))):
        runs = trained(f"three scored and {name}", mixed, "--refit", *flags)
        scored(f"with {name} for the rest", runs, aside)


def two_recorders() -> tuple[Path, Path, Path]:
    """Return wavelet features of the cassette study, of telemetry, and of its held-out subjects.

    One night with shifted labels is left out.
    """
    nights = [p for p in (WAVELETS / "cassette").iterdir() if subject_of(p) in DEVELOPMENT]
    cassette = linked("cassette", nights)
    held = subjects_in(WAVELETS / "telemetry")[::4]
    telemetry = [p for p in (WAVELETS / "telemetry").iterdir() if p.stem != "ST7191"]
    new = linked("telemetry", [p for p in telemetry if subject_of(p) not in held])
    test = linked("telemetry-aside", [p for p in telemetry if subject_of(p) in held])
    return cassette, new, test


@app.command
def new_cohort() -> None:
    """From the cassette recorder to telemetry."""
    cassette, new, test = two_recorders()
    rows = ["recording,split", *(f"{path},train" for path in new.iterdir())]
    rows += [f"{path}," for path in cassette.iterdir()]
    (with_labels := WORK / "both-cohorts.csv").write_text("\n".join(rows))
    arms = {
        "cassette alone": (cassette, *ALONE),
        "alone, with telemetry's scaling and augmentation": (cassette, *ALONE, "--unlabelled", new),
        "with unscored telemetry": (cassette, "--unlabelled", new),
        "alone, with telemetry's labels": (with_labels, *ALONE),
    }
    for number, (title, call) in enumerate(arms.items()):
        scored(title, trained(f"new cohort {number}", *call, "--trust-labels"), test)


@app.command
def one_channel() -> None:
    """An Fpz-Cz student on band powers with all labels, from four teachers and a long training."""
    data = nights_of("development", DEVELOPMENT)
    one = "--student-channels", "Fpz-Cz", "--student-passes", 160
    taught = *one, "--teachers", 4
    flags = {"alone": (*one, *ALONE), "default": taught, "with the head": (*taught, "--beta", 1)}
    test = nights_of("aside", ASIDE)
    arms = {
        name: scored(name, trained(f"one channel {name}", data, *own), test)
        for name, own in flags.items()
    }
    differences(arms, "alone")
    differences(arms, "default")


if __name__ == "__main__":
    app()
