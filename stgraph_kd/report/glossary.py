"""What the names on a report's page mean."""

from collections.abc import Iterable

from stgraph_kd.runs.predictions import ALL_TEACHERS, BASELINE

_ROWS = {
    "teacher": "the large network",
    ALL_TEACHERS: "the mean of the teachers' probabilities",
    "student": "the exported student",
    BASELINE: "the student trained alone, from the labels only",
    "mutual": "the student taught the teacher's channel graphs, epoch similarities and "
    "probabilities (Jia et al. 2024)",
    "kd": "classic knowledge distillation from softened probabilities (Hinton et al. 2015)",
    "dkd": "decoupled knowledge distillation (Zhao et al. 2022)",
    "fitnets": "FitNets, which copies the teacher's features (Romero et al. 2015)",
    "nst": "neuron selectivity transfer (Huang and Wang 2017)",
    "rkd": "relational knowledge distillation (Park et al. 2019)",
    "lsp": "local structure preserving (Yang et al. 2020)",
    "dml": "deep mutual learning, with a teacher that starts untrained (Zhang et al. 2018)",
}

WEIGHT_MEANINGS = {
    "stage": "weight of the cross-entropy with the labels",
    "beta": "weight of the spatial term, which compares channel graphs",
    "gamma": "weight of the temporal term, which compares similarities between epochs",
    "divergence": "how channel graphs are compared",
    "logit": "weight of the KL divergence from the teacher's probabilities",
    "joint": "weight of the temporal term over single channels",
    "feedback": "share of the spatial gradient that reaches the teacher",
    "temperature": "how far the teacher's probabilities are softened",
    "rate": "factor on the student's learning rate",
    "student_width": "features in each layer of the student",
    "target": "weight of the teacher's probability for the labelled stage",
    "rest": "weight of its probabilities for the other stages",
    "hint": "weight of the teacher's features",
    "selectivity": "weight of the teacher's activation patterns",
    "distance": "weight of the distances between epochs",
    "angle": "weight of the angles between epochs",
    "structure": "weight of each channel's similarity to its neighbours",
    "peer": "weight of the other network's probabilities",
}

GLOSSARY = {
    "epoch": "30 seconds of a recording, which get one sleep stage.",
    "pass": "One sweep over the training data, which machine learning calls an epoch.",
    "macro-F1": "The mean of the stages' F1 scores, from 0 to 100. Rare stages count as much as "
    "common ones.",
    "kappa": "Cohen's κ: agreement beyond chance, from 0 to 1. Two human scorers reach about 0.76 "
    "(Lee et al. 2022).",
    "log loss": "The cross-entropy after calibration, with more weight on rare stages. Lower is "
    "better.",
    "validation, test": "Subjects who are not trained on. The first choose checkpoints and trials. "
    "The second choose nothing.",
    "established": "A difference with p ≤ 0.05, counting the luck of both subjects and seeds, "
    "after Holm's correction.",
}


def explain_rows(names: Iterable[str], external: str | None) -> dict[str, str]:
    known = _ROWS | ({external: "the outside stager that taught our teacher"} if external else {})
    return {name: known.get(name, "a variant from the config file") for name in names}
