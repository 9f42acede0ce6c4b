"""A faster Muon optimiser for small matrices, where the overhead of calls dominates."""

from typing import Any

import torch
from torch import Tensor, optim

_MAX_ROWS = 64


class BatchedMuon(optim.Muon):
    """Muon that orthogonalises a group's updates as one padded batch, at rates matched to AdamW."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        if any(min(p.shape) > _MAX_ROWS for group in self.param_groups for p in group["params"]):
            super().step()
            return
        for group in self.param_groups:
            matrices = [p for p in group["params"] if p.grad is not None]
            if matrices:
                self._step_group(group, matrices)

    def _step_group(self, group: dict[str, Any], matrices: list[Tensor]) -> None:
        """Update the matrices with their orthogonalised Nesterov momentum, and decay them."""
        rows = max(min(matrix.shape) for matrix in matrices)
        columns = max(max(matrix.shape) for matrix in matrices)
        updates = matrices[0].new_zeros(len(matrices), rows, columns)
        for matrix, update in zip(matrices, updates, strict=True):
            assert matrix.grad is not None
            state = self.state[matrix]
            if not state:
                state["momentum_buffer"] = torch.zeros_like(matrix)
            momentum = state["momentum_buffer"].lerp_(matrix.grad, 1 - group["momentum"])
            torch.lerp(matrix.grad, momentum, group["momentum"], out=_unpadded_view(update, matrix))

        # The padding stays zero under these Newton-Schulz iterations.
        updates /= torch.linalg.matrix_norm(updates, keepdim=True).clamp_min(group["eps"])
        linear, cubic, quintic = group["ns_coefficients"]
        for _ in range(group["ns_steps"]):
            gram = updates @ updates.mT
            polynomial = gram.baddbmm(gram, gram, beta=cubic, alpha=quintic)
            updates = updates.baddbmm(polynomial, updates, beta=linear)

        for matrix, update in zip(matrices, updates, strict=True):
            matrix.mul_(1 - group["lr"] * group["weight_decay"])
            rate = 0.2 * max(matrix.shape) ** 0.5 * group["lr"]
            matrix.sub_(_unpadded_view(update, matrix), alpha=rate)


def _unpadded_view(padded: Tensor, matrix: Tensor) -> Tensor:
    """Return the view of `padded` in the shape of `matrix`. A tall matrix is stored transposed."""
    rows, columns = matrix.shape
    return (padded if rows <= columns else padded.T)[:rows, :columns]
