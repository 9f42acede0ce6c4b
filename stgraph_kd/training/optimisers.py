"""Muon for a network's hidden matrices and AdamW for the rest, on one schedule."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn, optim

from stgraph_kd.training.muon import BatchedMuon

_WEIGHT_DECAY = 0.05
_WARM_UP_SHARE = 0.1
#: Weights that are trained already move at this share of their learning rate.
FINE_TUNING_RATE_FACTOR = 0.3


class ParameterGroup(NamedTuple):
    module: nn.Module
    peak_rate: float
    hidden_matrices: Sequence[nn.Parameter] = ()


class Optimisers:
    def __init__(self, groups: Sequence[ParameterGroup]) -> None:
        for_muon = []
        for_adam = []
        for module, rate, matrices in groups:
            others = [p for p in module.parameters() if all(p is not matrix for matrix in matrices)]
            if matrices:
                for_muon.append({"params": list(matrices), "peak": rate})
            if others:
                for_adam.append({"params": others, "peak": rate})
        self.parts: list[optim.Optimizer] = [
            optim.AdamW(for_adam, betas=(0.9, 0.98), weight_decay=_WEIGHT_DECAY, fused=True)
        ]
        if for_muon:
            self.parts.append(
                BatchedMuon(for_muon, weight_decay=_WEIGHT_DECAY, adjust_lr_fn="match_rms_adamw")
            )

    def step(self, progress: float) -> None:
        """Update the weights and clear the gradients, at `progress` from 0 to 1 of the training.

        The learning rates rise over the first tenth, and then fall linearly to zero.
        """
        share = min(progress / _WARM_UP_SHARE, (1 - progress) / (1 - _WARM_UP_SHARE))
        for optimiser in self.parts:
            for group in optimiser.param_groups:
                group["lr"] = share * group["peak"]
            optimiser.step()
            optimiser.zero_grad()

    def state_dict(self) -> dict[str, Tensor]:
        return {
            f"{number}.{index}.{name}": value
            for number, optimiser in enumerate(self.parts)
            for index, state in optimiser.state_dict()["state"].items()
            for name, value in state.items()
        }

    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        states: list[dict[str, Any]] = [part.state_dict() | {"state": {}} for part in self.parts]
        for key, value in tensors.items():
            number, index, name = key.split(".")
            states[int(number)]["state"].setdefault(int(index), {})[name] = value
        for optimiser, state in zip(self.parts, states, strict=True):
            optimiser.load_state_dict(state)
