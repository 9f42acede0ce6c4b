"""The explanations of method names, loss weights and terms that the report shows."""

from collections.abc import Iterable

from stgraph_kd.runs.predictions import ALL_TEACHERS, BASELINE

_METHOD_MEANINGS = {
    "teacher": "the large network that the student is distilled from",
    ALL_TEACHERS: "the ensemble that averages the teachers' probabilities",
    "student": "the exported student",
    BASELINE: "the baseline, which learns from the labels only",
    "mutual": "the student distilled from the teacher's channel graphs, epoch similarities and "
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
    "student_width": "number of features in each layer of the student",
    "target": "weight of the teacher's probability for the labelled stage",
    "rest": "weight of the teacher's probabilities for the other stages",
    "hint": "weight of the teacher's features",
    "selectivity": "weight of the teacher's activation patterns",
    "distance": "weight of the distances between epochs",
    "angle": "weight of the angles between epochs",
    "structure": "weight of each channel's similarity to its neighbours",
    "peer": "weight of the other network's probabilities",
}

GLOSSARY = {
    "epoch": "An epoch is 30 seconds of a recording, and gets one sleep stage.",
    "pass": "A pass is one sweep over the training data, which machine learning calls an epoch.",
    "macro-F1": "Macro-F1 is the mean of the stages' F1 scores, from 0 to 100. Rare stages count "
    "as much as common ones.",
    "kappa": "Cohen's κ is the agreement beyond chance, which is 0 for guessing and at most 1. Two "
    "human scorers reach about 0.76 (Lee et al. 2022).",
    "log loss": "The log loss is the cross-entropy after calibration, with more weight on rare "
    "stages. Lower is better.",
    "held-out": "Held-out subjects are not trained on. Validation subjects are used to choose "
    "checkpoints and trials, and test subjects only for the final scores.",
    "CI": "A 95 % confidence interval covers the variation between test subjects and, if there "
    "are several seeds, between trainings.",
    "significant": "A difference is significant if p ≤ 0.05 after Holm's correction. The test "
    "allows for the variation between both subjects and seeds.",
    "pruned": "A pruned trial was stopped early, because it did worse than the other trials.",
}


def explain_rows(names: Iterable[str], external: str | None) -> dict[str, str]:
    """Return the meaning of each row of the methods table. `external` names an external stager."""
    meanings = dict(_METHOD_MEANINGS)
    if external:
        meanings[external] = "the external stager whose pseudo-labels were trained on"
    return {name: meanings.get(name, "a variant from the config file") for name in names}
