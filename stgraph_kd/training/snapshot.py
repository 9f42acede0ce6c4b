"""Groups of tensors and a history in one safetensors file: a checkpoint, or a finished training."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from stgraph_kd.files import write_file

State = dict[str, Tensor]


def copied(state: State) -> State:
    return {name: value.detach().cpu().contiguous().clone() for name, value in state.items()}


@dataclass
class Snapshot:
    states: dict[str, State] = field(default_factory=dict)
    #: For each pass: its loss terms and, if it was validated, its scores.
    history: list[dict[str, Any]] = field(default_factory=list)

    @property
    def scores(self) -> list[float]:
        return [entry["student"] for entry in self.history if "student" in entry]

    @property
    def best(self) -> float:
        """The score of the checkpoint that is kept."""
        return max((entry["student"] for entry in self.history if entry["eligible"]), default=0.0)

    def save(self, path: Path) -> None:
        tensors = {
            f"{group}/{name}": value
            for group, state in self.states.items()
            for name, value in state.items()
        }
        write_file(path, save(copied(tensors), {"history": json.dumps(self.history)}))

    @classmethod
    def load(cls, path: Path) -> "Snapshot":
        with safe_open(path, "pt") as file:
            snapshot = cls(history=json.loads(file.metadata()["history"]))
            for key in file.offset_keys():
                group, _, name = key.partition("/")
                snapshot.states.setdefault(group, {})[name] = file.get_tensor(key).clone()
        return snapshot
