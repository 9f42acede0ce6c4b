"""Answers the three questions that open a report and end a command's output."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from stgraph_kd.errors import pluralise
from stgraph_kd.metrics.uncertainty import MIN_SUBJECTS
from stgraph_kd.report.cells import fixed_point, percentage_points
from stgraph_kd.report.study import choice_of_student
from stgraph_kd.report.tables import accuracy_key
from stgraph_kd.runs.predictions import ALL_TEACHERS, BASELINE

_MAX_CALIBRATION_ERROR = 0.05
_NOT_DISTILLED = ("teacher", ALL_TEACHERS, BASELINE)


class Conclusion(NamedTuple):
    question: str
    #: The first line is the answer itself. Commands stand between backticks.
    lines: list[str]


def conclusions(results: Mapping[str, Any]) -> list[Conclusion]:
    distillation = _compare_with_baseline(results) + _describe_dropped_terms(results)
    return [
        Conclusion("How good is the student?", _describe_student(results)),
        Conclusion("Did distillation help?", distillation),
        Conclusion("What should I doubt?", _list_caveats(results)),
    ]


def _count_test_subjects(results: Mapping[str, Any]) -> int:
    return sum(len(split["test"]) for split in results.get("folds") or [results["split"]])


def _describe_student(results: Mapping[str, Any]) -> list[str]:
    """Return the lines that answer "How good is the student?"."""
    student = results["student"]
    reference = results.get("reference")
    score = f"macro-F1 {percentage_points(student['macro_f1'])}"
    if student["intervals"]["macro_f1"]:
        low, high = map(percentage_points, student["intervals"]["macro_f1"])
        score += f" (95 % confidence interval {low} to {high})"
    # A comparison has several students.
    name = f"The {results['method']} student" if "folds" in results else "The student"
    claim = f"{name}'s agreement with {reference} is" if reference else f"{name} scores"
    subjects = pluralise(_count_test_subjects(results), "held-out subject")
    lines = [f"{claim} {score} on {subjects}. It has {student['parameters']:,} parameters."]
    stage_f1 = {stage: f1 for stage, f1 in student["f1"].items() if f1 is not None}
    weakest = min(stage_f1, key=stage_f1.__getitem__)
    kappa = "" if student["kappa"] is None else f" (kappa {fixed_point(student['kappa'], 2)})"
    lines.append(
        f"It gives the same stage as {reference or 'the scorer'} in "
        f"{percentage_points(student[accuracy_key(results)])} % of epochs{kappa}. "
        f"Its weakest stage is {weakest}, with F1 {percentage_points(stage_f1[weakest])}."
    )
    teacher = results["methods"].get("teacher")
    if teacher:
        lines.append(
            f"The teacher scores macro-F1 {percentage_points(teacher['macro_f1'])}, and has "
            f"{teacher['parameters']:,} parameters."
        )
    return lines


def _compare_with_baseline(results: Mapping[str, Any]) -> list[str]:
    """Return the lines that answer "Did distillation help?"."""
    baseline = results.get("baseline", BASELINE)
    differences = {
        name: row["difference"]
        for name, row in results["methods"].items()
        if "difference" in row and name not in ("teacher", ALL_TEACHERS, results.get("outside"))
    }
    if not differences:
        if results["method"] == BASELINE:
            return ["No teacher was used."]
        return [
            "This was not tested. The run has no baseline, which is the same student trained "
            "without a teacher.",
            *_suggest_test(results),
        ]
    lines = choice_of_student(results) + _list_differences(differences)
    lines[0] = f"{_verdict(results, differences)} {lines[0]}"
    if baseline == BASELINE:
        student = "the same student trained"
        if results.get("fine_tuned"):
            student = "the earlier run's student, fine-tuned"
        lines.append(f"The baseline, {BASELINE}, is {student} without a teacher.")
    if results.get("seeds", 1) < 2:
        lines.append("One seed cannot tell a real difference from the randomness of training.")
        lines += _suggest_test(results)
    elif _count_test_subjects(results) < MIN_SUBJECTS:
        lines.append(f"No difference is significant with fewer than {MIN_SUBJECTS} test subjects.")
    elif not all(difference["established"] for difference in differences.values()):
        lines.append(_describe_upper_bound(differences))
    if results["command"] == "tune":
        lines.append("The baseline was not tuned. `compare --trials` tunes every method equally.")
    return lines


def _verdict(results: Mapping[str, Any], differences: Mapping[str, Any]) -> str:
    """Return the first sentence of the answer to "Did distillation help?"."""
    baseline = results.get("baseline", BASELINE)
    if baseline != BASELINE:
        return f"The baseline of this comparison is {baseline}."
    significant = [row["macro_f1"] for row in differences.values() if row["established"]]
    if any(gain > 0 for gain in significant):
        return "Yes."
    baseline_won_study = results["command"] == "tune" and results["method"] == BASELINE
    if baseline_won_study or len(significant) == len(differences):
        return "No."
    return "This run cannot tell."


def _list_differences(differences: Mapping[str, Any]) -> list[str]:
    """Return a sentence each on the better methods, the worse ones, and the undecided ones."""
    better, worse, undecided = [], [], []
    for name, difference in differences.items():
        text = f"{name} {100 * difference['macro_f1']:+z.1f}"
        if not difference["established"]:
            undecided.append(text)
        elif difference["macro_f1"] > 0:
            better.append(text)
        else:
            worse.append(text)
    claims = {
        "A gain over the baseline is significant": better,
        "A drop below the baseline is significant": worse,
        "A difference from the baseline is not significant": undecided,
    }
    return [f"{claim}: {', '.join(texts)} macro-F1." for claim, texts in claims.items() if texts]


def _describe_dropped_terms(results: Mapping[str, Any]) -> list[str]:
    """Return a sentence for each loss term that the run left out, with the reason."""
    dropped = results.get("dropped_terms", {})
    return [f"The {term} term was dropped, since {why}." for term, why in dropped.items()]


def _suggest_test(results: Mapping[str, Any]) -> list[str]:
    """Return a line that says how to test whether distillation helps on this run's data."""
    if results["command"] in ("compare", "evaluate"):
        return ["To test the difference, run `compare --seeds 3`."]
    if results.get("fine_tuned") or results.get("inherited_teacher"):
        return [
            "`compare` cannot start from an earlier run. Repeat this one with other seeds, each "
            "also with `--method scratch` and no `--teacher`."
        ]
    method = next(name for name in results["methods"] if name not in _NOT_DISTILLED)
    command = f"stgraph-kd compare --config RUN/config.toml --methods {method} --out NEW"
    return [f"To test the difference, run `{command}`."]


def _describe_upper_bound(differences: Mapping[str, Any]) -> str:
    """Return a line on the largest gain within the intervals of the non-significant differences."""
    undecided = [row for row in differences.values() if not row["established"]]
    highest = max((row["interval"][1] for row in undecided if row["interval"]), default=0)
    advice = "More subjects or seeds would narrow the confidence intervals."
    if highest <= 0:
        return advice
    return f"Any undetected gain is probably under {100 * highest:.1f} points. {advice}"


def _list_caveats(results: Mapping[str, Any]) -> list[str]:
    """Return the lines that answer "What should I doubt?"."""
    lines = []
    reference = results.get("reference")
    if reference:
        lines.append(
            "No night has a scorer's labels throughout. So every score here is agreement with "
            f"{reference}, and none says how often either model is right. To measure that, run "
            "`evaluate` on a few scored nights."
        )
    subjects = _count_test_subjects(results)
    if subjects < MIN_SUBJECTS:
        lines.append(
            f"With {pluralise(subjects, 'test subject')}, the score may be far from that on other "
            f"people. A confidence interval needs at least {MIN_SUBJECTS} subjects."
        )
    if results.get("doubts"):
        doubts = pluralise(len(results["doubts"]), "warning")
        lines.append(f"The report, and `doubts` in results.json, list {doubts} about the nights.")
    if any(cohort["files_stand_for_subjects"] for cohort in results["data"]["cohorts"].values()):
        lines.append(
            "Each file was treated as a different subject. If a person has several files, the "
            "score is too high. Name the subjects with a manifest or `--subject-pattern`."
        )
    error = results.get("calibration_error") or 0
    if not reference and error > _MAX_CALIBRATION_ERROR:
        lines.append(
            "The student is poorly calibrated: its confidence differs from its accuracy by "
            f"{100 * error:.0f} points on average."
        )
    if results.get("epochs_not_staged"):
        lines.append(
            f"All scores leave out {pluralise(results['epochs_not_staged'], 'scored epoch')} in "
            "which a network has no usable channel."
        )
    lines += results.get("notes", ())
    if results.get("left_out"):
        lines.append(
            f"The scores leave out {pluralise(len(results['left_out']), 'subject')} that the run "
            "has seen."
        )
    if "refit" in results:
        lines.append(results["refit"]["note"])
    if results["command"] != "evaluate":
        lines.append(
            "The student was tested on held-out subjects of the same cohort. Before you use it "
            "with another recorder or population, run `evaluate` on such nights."
        )
    return lines or ["No problem was found, but the score holds only for people like these."]
