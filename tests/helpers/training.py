"""Options that keep a training short, and ways to look into the run that it leaves."""

import json

import numpy as np
from safetensors.numpy import load_file

QUICK = {"passes": 3, "teacher_width": 8, "student_width": 4, "report": False}
TINY = {"passes": 1, "teacher_width": 4, "student_width": 2, "report": False}
ONE_PASS = {"passes": 1, "report": False}
BASELINE_ONLY = {"passes": 2, "method": "scratch", "student_width": 4, "report": False}


def same_weights(first, second, name="student.safetensors", other_name=None):
    ours, theirs = load_file(first / name), load_file(second / (other_name or name))
    return all(np.array_equal(ours[key], theirs[key]) for key in ours)


def seen_subjects(run):
    return {night["subject"] for night in json.loads((run / "seen.json").read_text())["nights"]}
