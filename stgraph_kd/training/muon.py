"""Torch's Muon for matrices so small that a call for each costs more than their arithmetic."""

from typing import Any

import torch
from torch import Tensor, optim

_MOST_ROWS = 64


class BatchedMuon(optim.Muon):
    """Orthogonalises a group's updates as one padded batch. Rates are matched to AdamW's."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        if any(min(p.shape) > _MOST_ROWS for group in self.param_groups for p in group["params"]):
            super().step()
            return
        for group in self.param_groups:
            if matrices := [p for p in group["params"] if p.grad is not None]:
                self._step_group(group, matrices)

    def _step_group(self, group: dict[str, Any], matrices: list[Tensor]) -> None:
        rows = max(min(matrix.shape) for matrix in matrices)
        columns = max(max(matrix.shape) for matrix in matrices)
        updates = matrices[0].new_zeros(len(matrices), rows, columns)
        for matrix, update in zip(matrices, updates, strict=True):
            assert matrix.grad is not None
            if not (state := self.state[matrix]):
                state["momentum_buffer"] = torch.zeros_like(matrix)
            momentum = state["momentum_buffer"].lerp_(matrix.grad, 1 - group["momentum"])
            torch.lerp(matrix.grad, momentum, group["momentum"], out=_part(update, matrix))

        # Newton-Schulz iterations, under which the padding stays zero.
        updates /= torch.linalg.matrix_norm(updates, keepdim=True).clamp_min(group["eps"])
        linear, cubic, quintic = group["ns_coefficients"]
        for _ in range(group["ns_steps"]):
            gram = updates @ updates.mT
            polynomial = gram.baddbmm(gram, gram, beta=cubic, alpha=quintic)
            updates = updates.baddbmm(polynomial, updates, beta=linear)

        for matrix, update in zip(matrices, updates, strict=True):
            matrix.mul_(1 - group["lr"] * group["weight_decay"])
            matrix.sub_(_part(update, matrix), alpha=0.2 * max(matrix.shape) ** 0.5 * group["lr"])


def _part(padded: Tensor, matrix: Tensor) -> Tensor:
    """The view that stands for a matrix. A tall one lies on its side."""
    rows, columns = matrix.shape
    return (padded if rows <= columns else padded.T)[:rows, :columns]
