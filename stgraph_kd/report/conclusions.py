"""The three questions that a run answers first, in plain words."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from stgraph_kd.metrics.uncertainty import MIN_SUBJECTS
from stgraph_kd.report.cells import fixed_point, percentage_points
from stgraph_kd.report.study import choice_of_student
from stgraph_kd.report.tables import accuracy_key
from stgraph_kd.runs.predictions import ALL_TEACHERS, BASELINE

_POOR_CALIBRATION = 0.05
_NO_TAUGHT_STUDENTS = ("teacher", ALL_TEACHERS, BASELINE)


class Conclusion(NamedTuple):
    question: str
    #: The first is the answer itself. Commands stand between backticks.
    lines: list[str]


def conclusions(results: Mapping[str, Any]) -> list[Conclusion]:
    return [
        Conclusion("How good is the student?", _how_good(results)),
        Conclusion("Did distillation help?", _did_it_help(results) + _dropped_terms(results)),
        Conclusion("What should I doubt?", _what_to_doubt(results)),
    ]


def _tested(results: Mapping[str, Any]) -> int:
    return sum(len(split["test"]) for split in results.get("folds") or [results["split"]])


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _how_good(results: Mapping[str, Any]) -> list[str]:
    student = results["student"]
    reference = results.get("reference")
    score = f"macro-F1 {percentage_points(student['macro_f1'])}"
    if interval := student["intervals"]["macro_f1"]:
        score += (
            f" (95 % interval {percentage_points(interval[0])} to {percentage_points(interval[1])})"
        )
    claim = f"Its agreement with {reference} is" if reference else "It scores"
    lines = [
        f"{claim} {score} on {_counted(_tested(results), 'subject')} whom it has not seen, with "
        f"{student['parameters']:,} parameters."
    ]
    scored = {stage: f1 for stage, f1 in student["f1"].items() if f1 is not None}
    weakest = min(scored, key=scored.__getitem__)
    kappa = "" if student["kappa"] is None else f" (kappa {fixed_point(student['kappa'], 2)})"
    lines.append(
        f"It gives the same stage as {reference or 'the scorer'} in "
        f"{percentage_points(student[accuracy_key(results)])} % of epochs{kappa}. "
        f"Its weakest stage is {weakest}, with F1 {percentage_points(scored[weakest])}."
    )
    if teacher := results["methods"].get("teacher"):
        lines.append(
            f"The teacher has {teacher['parameters']:,} parameters and macro-F1 "
            f"{percentage_points(teacher['macro_f1'])}."
        )
    return lines


def _did_it_help(results: Mapping[str, Any]) -> list[str]:
    baseline = results.get("baseline", BASELINE)
    gaps = {
        name: row["difference"]
        for name, row in results["methods"].items()
        if "difference" in row and name not in ("teacher", ALL_TEACHERS, results.get("outside"))
    }
    if not gaps:
        if results["method"] == BASELINE:
            return ["No teacher was used."]
        return [
            "Not tested: there is no student trained alone to compare with.",
            *_how_to_test(results),
        ]
    other = baseline
    if baseline == BASELINE:
        other = "the same student trained alone"
        if results.get("fine_tuned"):
            other = "the earlier run's student fine-tuned without a teacher"

    better: list[str] = []
    worse: list[str] = []
    unsure: list[str] = []
    for name, gap in gaps.items():
        side = better if gap["macro_f1"] > 0 else worse
        (side if gap["established"] else unsure).append(f"{name} {100 * gap['macro_f1']:+z.1f}")
    lines = choice_of_student(results)
    for how, names in (("Better", better), ("Worse", worse)):
        if names:
            lines.append(f"{how} than {other}, in macro-F1: {', '.join(names)}.")
    if unsure:
        lines.append(f"A difference from {other} is not established: {', '.join(unsure)} macro-F1.")
    has_lost = results["command"] == "tune" and results["method"] == BASELINE
    if baseline != BASELINE:
        word = f"The rows are tested against {baseline} here."
    elif better:
        word = "Yes."
    elif has_lost or (worse and not unsure):
        word = "No."
    else:
        word = "This run cannot tell."
    lines[0] = f"{word} {lines[0]}"
    if results.get("seeds", 1) < 2:
        lines.append("One seed cannot tell a difference from the luck of training.")
        lines += _how_to_test(results)
    elif _tested(results) < MIN_SUBJECTS:
        lines.append(f"Fewer than {MIN_SUBJECTS} test subjects cannot establish any difference.")
    elif unsure:
        lines.append(_what_is_ruled_out(gaps))
    if results["command"] == "tune":
        lines.append("The student alone was not tuned. `compare --trials` gives both one budget.")
    return lines


def _dropped_terms(results: Mapping[str, Any]) -> list[str]:
    dropped = results.get("dropped_terms", {})
    return [f"The {term} term was dropped, since {why}." for term, why in dropped.items()]


def _how_to_test(results: Mapping[str, Any]) -> list[str]:
    if results["command"] in ("compare", "evaluate"):
        return ["`compare --seeds 3` tests it."]
    if results.get("fine_tuned") or results.get("inherited_teacher"):
        return [
            "`compare` cannot start from an earlier run. Repeat this one with other seeds, each "
            "also with `--method scratch` and no `--teacher`."
        ]
    taught = next(name for name in results["methods"] if name not in _NO_TAUGHT_STUDENTS)
    return [
        f"To test it: `stgraph-kd compare --config RUN/config.toml --methods {taught} --out NEW`"
    ]


def _what_is_ruled_out(gaps: Mapping[str, Any]) -> str:
    unsure = [
        gap["interval"] for gap in gaps.values() if gap["interval"] and not gap["established"]
    ]
    most = max((high for _, high in unsure), default=0)
    bound = f"A gain there is probably under {100 * most:.1f} points. " if most > 0 else ""
    return f"{bound}More subjects or seeds would narrow it down."


def _what_to_doubt(results: Mapping[str, Any]) -> list[str]:
    lines = []
    if reference := results.get("reference"):
        lines.append(
            "No night has a scorer's labels throughout. So every figure here is agreement with "
            f"{reference}, and none says how often either is right. `evaluate` on a few scored "
            "nights does."
        )
    if (subjects := _tested(results)) < MIN_SUBJECTS:
        lines.append(
            f"With {_counted(subjects, 'test subject')}, the score may lie far from that of other "
            f"people. An interval takes {MIN_SUBJECTS}."
        )
    if doubts := len(results.get("doubts", ())):
        lines.append(f"The report lists {_counted(doubts, 'doubt')} about the nights.")
    if any(each["files_stand_for_subjects"] for each in results["data"]["cohorts"].values()):
        lines.append(
            "Each file was taken for another person. If some are one person's, the score is too "
            "high: say who is who with a manifest or `--subject-pattern`."
        )
    if not reference and (error := results.get("calibration_error") or 0) > _POOR_CALIBRATION:
        lines.append(f"Its confidence is off by {100 * error:.0f} points on average.")
    if blind := results.get("epochs_not_staged"):
        lines.append(
            f"{blind:,} scored epochs count in no row, since a network can use no channel there."
        )
    lines += results.get("notes", ())
    if left_out := results.get("left_out"):
        lines.append(f"{len(left_out)} subjects were left out, since the run has seen them.")
    if "refit" in results:
        lines.append(results["refit"]["note"])
    if results["command"] != "evaluate":
        lines.append(
            "It was tested on other people of the same cohort. Before you use it with another "
            "recorder or population, `evaluate` it there."
        )
    return lines or ["Nothing was found, but the score holds only for people like these."]
