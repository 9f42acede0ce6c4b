"""Muon for a network's hidden matrices and AdamW for the rest, on one schedule."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn, optim

_WEIGHT_DECAY = 0.05
_WARM_UP = 0.1


class Optimisers:
    def __init__(self, learners: Sequence[tuple[nn.Module, float, Sequence[nn.Parameter]]]) -> None:
        """Takes each module with its peak learning rate and its hidden matrices."""
        hidden = []
        rest = []
        for module, rate, matrices in learners:
            others = [p for p in module.parameters() if all(p is not matrix for matrix in matrices)]
            hidden += [{"params": list(matrices), "peak": rate}] if matrices else []
            rest += [{"params": others, "peak": rate}] if others else []
        self.parts: list[optim.Optimizer] = [
            optim.AdamW(rest, betas=(0.9, 0.98), weight_decay=_WEIGHT_DECAY, fused=True)
        ]
        if hidden:
            self.parts.append(
                optim.Muon(hidden, weight_decay=_WEIGHT_DECAY, adjust_lr_fn="match_rms_adamw")
            )

    def step(self, progress: float) -> None:
        """Rates rise over the first tenth of the training, and then fall to zero."""
        share = min(progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP))
        for part in self.parts:
            for group in part.param_groups:
                group["lr"] = share * group["peak"]
            part.step()
            part.zero_grad()

    def state_dict(self) -> dict[str, Tensor]:
        return {
            f"{number}.{index}.{name}": value
            for number, part in enumerate(self.parts)
            for index, state in part.state_dict()["state"].items()
            for name, value in state.items()
        }

    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        states: list[dict[str, Any]] = [part.state_dict() | {"state": {}} for part in self.parts]
        for key, value in tensors.items():
            number, index, name = key.split(".")
            states[int(number)]["state"].setdefault(int(index), {})[name] = value
        for part, state in zip(self.parts, states, strict=True):
            part.load_state_dict(state)
