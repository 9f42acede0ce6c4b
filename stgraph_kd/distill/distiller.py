"""One call from two networks' outputs to the terms of their losses."""

import torch
from torch import Tensor, nn

from stgraph_kd.distill.method import Method, Terms, Value
from stgraph_kd.distill.methods import make_method
from stgraph_kd.distill.output import Output
from stgraph_kd.distill.pair import Pair
from stgraph_kd.distill.regressor import Regressor
from stgraph_kd.errors import InputError
from stgraph_kd.losses import stage_loss
from stgraph_kd.shapes import check_mask, zero_masked


class Distiller(nn.Module):
    """A distillation method, as a function of a teacher's and a student's `Output`.

    Backpropagate the sum of its terms once: each network gets the gradient of its own loss.
    Give `distiller.parameters()` to the student's optimiser, since `fitnets` trains a regressor.

    Args:
        method: `mutual`, `scratch`, `kd`, `dkd`, `fitnets`, `nst`, `rkd`, `lsp` or `dml`; or a
            `Method` of your own.
        freeze_teacher: Give the teacher no gradient, even where the method would.
        class_weights: [class], for the cross-entropies.
        cost: Distances [N, N] between channels, for the divergences `mmd` and `wasserstein`.
        standardize: See `stgraph_kd.losses.spatial_loss`.
        **weights: The method's fields, such as `beta`, `gamma` and `divergence`. Every method
            has `stage`, the weight of the student's cross-entropy.
    """

    class_weights: Tensor | None
    cost: Tensor | None

    def __init__(
        self,
        method: str | Method = "mutual",
        *,
        freeze_teacher: bool = False,
        class_weights: Tensor | None = None,
        cost: Tensor | None = None,
        standardize: bool = True,
        **weights: Value,
    ) -> None:
        super().__init__()
        if isinstance(method, str):
            method = make_method(method, **weights)
        elif weights:
            raise InputError("Give weights to the Method itself, or give the method's name.")
        if freeze_teacher and method.teacher == "fresh":
            raise InputError(
                f"{method.name} starts with an untrained teacher, which cannot be frozen."
            )
        self.method = method
        #: Whether the teacher gets a gradient, and so needs an optimiser.
        self.trains_teacher = method.teacher in ("learning", "fresh") and not freeze_teacher
        self.standardize = standardize
        #: What is trained beside the student, and is no part of it.
        self.regressor: nn.Module = Regressor() if method.needs_regressor else nn.Identity()
        for name, values in (("class_weights", class_weights), ("cost", cost)):
            buffer = None if values is None else torch.as_tensor(values, dtype=torch.float32)
            self.register_buffer(name, buffer, persistent=False)

    @property
    def weights(self) -> dict[str, float]:
        """The weight of each of the method's terms. The teacher's own terms have 1."""
        return {term: getattr(self.method, name) for name, term in self.method.term_names().items()}

    def forward(
        self,
        teacher: Output | None,
        student: Output,
        y: Tensor | None = None,
        *,
        edge_index: Tensor | None = None,
        batch: Tensor | None = None,
        mask: Tensor | None = None,
        node_mask: Tensor | None = None,
        edge_mask: Tensor | None = None,
        progress: float = 1.0,
    ) -> Terms:
        """The weighted terms by name. Those of weight zero are left out.

        Args:
            teacher: Its output, on the student's channels. None for `scratch`.
            student: Its output for the same items.
            y: A class for each item. A negative one, or None, is no label. Or probabilities for
                each item, such as another model's, with a row of zeros for no label.
            edge_index: [2, edge], the graph of both networks. Leave it out for dense graphs.
            batch: [node], each node's graph. It may be left out where there is no doubt.
            mask: As `y`. False for an item that counts in no term, such as padding.
            node_mask: [..., N] or [node]. False for a channel that is dead or padding.
            edge_mask: [..., N, N] or [edge]. False for an edge that is absent.
            progress: The share of the training that is done, over which `dkd` ramps up.
        """
        check_mask("mask", mask, list(student.logits.shape[:-1]))
        is_soft = y is not None and y.is_floating_point() and y.dim() == student.logits.dim()
        if y is not None and mask is not None:
            y = (
                zero_masked(y, mask)
                if is_soft
                else torch.where(mask, y if y.is_signed() else y.long(), -1)
            )
        terms = self._own_terms(student, y, self.method.stage)
        if self.method.teacher == "none":
            return terms
        if teacher is None:
            raise InputError(f"{self.method.name} needs a teacher's output.")
        if self.trains_teacher:
            own = self._own_terms(teacher, y, 1.0)
            terms |= {f"teacher_{name}": value for name, value in own.items()}
        else:
            teacher = teacher.detach()

        if (declared := self.method.needs()) and not any(getattr(self.method, n) for n in declared):
            return terms
        self._check_needs(teacher, student, y)
        if is_soft and y is not None:
            y = y.argmax(-1).where(y.any(-1), -1)
        pair = Pair(
            teacher=teacher,
            student=student,
            y=y,
            mask=mask,
            node_mask=node_mask,
            edge_mask=edge_mask,
            edge_index=edge_index,
            given_batch=batch,
            progress=progress,
            cost=self.cost,
            standardize=self.standardize,
            regressor=self.regressor,
        )
        weights = self.weights
        # Losses on distances and small weights need more than half precision.
        with torch.autocast(student.logits.device.type, enabled=False):
            shared = self.method.terms(pair)
        return terms | {name: value for name, value in shared.items() if weights.get(name, 1)}

    def extra_repr(self) -> str:
        return repr(self.method)

    def _own_terms(self, output: Output, y: Tensor | None, weight: float) -> Terms:
        terms = {}
        if y is not None and weight:
            terms["stage"] = weight * stage_loss(output.logits, y, self.class_weights)
        if output.penalty is not None:
            terms["penalty"] = output.penalty
        return terms

    def _check_needs(self, teacher: Output, student: Output, y: Tensor | None) -> None:
        reasons = self.method.unusable_weights(teacher, student)
        if y is None:
            needs = self.method.needs()
            reasons |= {name: "there is no y" for name in needs if "labels" in needs[name]}
        for name, reason in reasons.items():
            if getattr(self.method, name):
                raise InputError(
                    f"The {self.method.term_names()[name]} term cannot be computed, since "
                    f"{reason}. Give what it lacks, or {name}=0."
                )
