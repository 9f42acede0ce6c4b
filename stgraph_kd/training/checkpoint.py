"""Checkpoints: state dicts and the history of a training, in one safetensors file."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import NotRequired, TypedDict

import xxhash
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from stgraph_kd.files import write_file
from stgraph_kd.metrics.graphs import GraphVariability

StateDict = dict[str, Tensor]


class PassRecord(TypedDict):
    """The losses and scores of one pass. The network in training is always called the student."""

    #: The mean of each loss term, without its weight.
    terms: dict[str, float]
    #: Whether its weights may be the ones that are kept.
    eligible: bool
    #: Validation macro-F1, if the pass was validated.
    student: NotRequired[float]
    teacher: NotRequired[float]
    #: The student's log loss for each validation subject.
    log_losses: NotRequired[list[float]]
    #: By role, the mean adjacency on a part of the validation set, and its statistics.
    graphs: NotRequired[dict[str, list[list[float]]]]
    liveliness: NotRequired[dict[str, GraphVariability]]


def log_loss(record: PassRecord) -> float:
    """Return the pass's mean validation log loss over the subjects, or infinity without any."""
    return fmean(record["log_losses"] or [math.inf])


def describe_scores(record: PassRecord) -> str:
    return f"validation macro-F1 {100 * record['student']:.1f}, log loss {log_loss(record):.3f}"


def cpu_copy(state: StateDict) -> StateDict:
    return {name: value.detach().cpu().contiguous().clone() for name, value in state.items()}


def state_digest(state: StateDict) -> str:
    return xxhash.xxh3_64_hexdigest(save(cpu_copy(state)))


@dataclass
class Checkpoint:
    states: dict[str, StateDict] = field(default_factory=dict)
    history: list[PassRecord] = field(default_factory=list)

    @property
    def validations(self) -> list[PassRecord]:
        return [record for record in self.history if "student" in record]

    @property
    def kept_pass(self) -> PassRecord:
        """The pass whose weights are kept: the eligible one of least log loss, or else the last."""
        latest_first = [record for record in reversed(self.history) if record["eligible"]]
        return min(latest_first, key=log_loss, default=self.history[-1])

    def save(self, path: Path) -> None:
        tensors = {
            f"{group}/{name}": value
            for group, state in self.states.items()
            for name, value in state.items()
        }
        write_file(path, save(cpu_copy(tensors), {"history": json.dumps(self.history)}))

    @classmethod
    def load(cls, path: Path) -> Checkpoint:
        with safe_open(path, "pt") as file:
            checkpoint = cls(history=json.loads(file.metadata()["history"]))
            for key in file.offset_keys():
                group, _, name = key.partition("/")
                checkpoint.states.setdefault(group, {})[name] = file.get_tensor(key).clone()
        return checkpoint
