"""A scorer corrects a part of a student's tables, and it is trained again. All data are real.

The first student learns from YASA and no label. The true stages stand in for the scorer. Students
are refitted on all development subjects of the excerpts, and scored on those held out.

python benchmarks/corrections.py [ARM ...]
"""

import csv
import sys
from pathlib import Path

import numpy as np
from amplifiers import aside, development, nights_in
from common import SEEDS, WORK, trained
from teachers import scored, with_labels_of

import stgraph_kd
from stgraph_kd.sleep import STAGE_NAMES

#: Which epochs the scorer looks at, what share of the night, and whether they are marked.
ARMS = {
    "unsure-10": ("unsure", 0.1, True),
    "random-10": ("random", 0.1, True),
    "unsure-2": ("unsure", 0.02, True),
    "unsure-25": ("unsure", 0.25, True),
    "unsure-5": ("unsure", 0.05, True),
    "unmarked-10": ("unsure", 0.1, False),
    "none": ("unsure", 0.0, True),
}


def correct(table: Path, truth: np.ndarray, arm: str, rng: np.random.Generator) -> None:
    choice, share, is_marked = ARMS[arm]
    with table.open() as file:
        rows = [row | {"checked": ""} for row in csv.DictReader(file)]
    staged = [row for row in rows if row["confidence"]]
    staged.sort(key=lambda row: float(row["confidence"]) if choice == "unsure" else rng.random())
    for row in staged[: round(share * len(staged))]:
        row["stage"] = STAGE_NAMES[truth[int(row["epoch"])]]
        row["checked"] = "x" * is_marked
    with table.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def main(arms: list[str]) -> None:
    unscored = with_labels_of([], others=True)
    first = trained("from yasa", unscored, "--refit", "--pretrained", "yasa")
    scored("from YASA", first, aside)
    truths = {path.name: night.stages for path, night in nights_in(development).items()}
    for arm in arms:
        for seed, run in zip(SEEDS, first, strict=True):
            if not (folder := WORK / f"tables-{arm}-{seed}").exists():
                rng = np.random.default_rng(seed)
                for path, table in stgraph_kd.stage(run, unscored, folder).written.items():
                    correct(table, truths[path.name], arm, rng)
        tables = WORK / f"tables-{arm}-SEED"
        scored(arm, trained(arm, unscored, "--refit", "--teacher-outputs", tables), aside)


if __name__ == "__main__":
    main(sys.argv[1:] or list(ARMS))
