"""The module that turns a teacher's and a student's outputs into the terms of their losses."""

import torch
from torch import Tensor, nn

from stgraph_kd.distill.graphs import without_masked_items
from stgraph_kd.distill.method import Method, Terms, Value
from stgraph_kd.distill.methods import make_method
from stgraph_kd.distill.output import Output
from stgraph_kd.distill.pair import Pair
from stgraph_kd.distill.regressor import Regressor
from stgraph_kd.errors import InputError
from stgraph_kd.losses import stage_loss
from stgraph_kd.shapes import check_mask, zero_masked


class Distiller(nn.Module):
    r"""Compute the loss terms of a distillation method from a teacher's and a student's `Output`.

    Backpropagate the sum of the terms once, and each network gets the gradient of its own loss.
    Give `distiller.parameters()` to the student's optimiser, since `fitnets` trains a regressor.
    The default method is that of `"Mutual Distillation Extracting Spatial-temporal Knowledge for
    Lightweight Multi-channel Sleep Stage Classification"
    <https://doi.org/10.1145/3637528.3671981>`_ (Jia et al., KDD 2024), to which we add a term on
    the logits:

    .. math:: \mathcal{L} = \mathrm{CE}(y, p^S) + \mathrm{CE}(y, p^T) + \beta\,
        \mathcal{L}_\mathrm{spatial} + \gamma\, \mathcal{L}_\mathrm{temporal} + \lambda\,
        \mathcal{L}_\mathrm{logit}

    Args:
        method: `mutual`, `scratch`, `kd`, `dkd`, `fitnets`, `nst`, `rkd`, `lsp` or `dml`. It may
            also be a `Method` of your own, as an instance or named as `"module:Class"`.
        freeze_teacher: Whether to give the teacher no gradient, even if the method would train it.
        class_weights: [class], the weight of each class in the cross-entropies.
        cost: Distances [N, N] between channels, for the divergences `mmd` and `wasserstein`.
        standardize: Whether to standardise edge scores, as in `stgraph_kd.losses.spatial_loss`.
        **weights: The method's fields, such as `beta`, `gamma`, `logit` (λ) and `divergence`. Every
            method has `stage`, the weight of the student's cross-entropy.

    Attributes:
        method: The `Method`, with its weights.
        trains_teacher: Whether the teacher gets a gradient, and so needs an optimiser.
        regressor: The linear map of `fitnets`, which is trained with the student but is not part of
            it. Other methods have an identity here.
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
        self.trains_teacher = method.teacher in ("learning", "fresh") and not freeze_teacher
        self.standardize = standardize
        self.regressor: nn.Module = Regressor() if method.needs_regressor else nn.Identity()
        for name, values in (("class_weights", class_weights), ("cost", cost)):
            buffer = None if values is None else torch.as_tensor(values, dtype=torch.float32)
            self.register_buffer(name, buffer, persistent=False)

    @property
    def weights(self) -> dict[str, float]:
        """The weight of each of the method's terms, by the name of the term.

        The networks' penalties and the teacher's cross-entropy are not listed, and weigh 1.
        """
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
        """Compute the weighted loss terms for one batch.

        Args:
            teacher: The teacher's output, for the student's channels and edges. Index a teacher
                with more channels first. For `scratch` it may be None.
            student: The student's output for the same items.
            y: A class for each item, where a negative one means no label. It may also hold
                probabilities for each item, such as another model's, with a row of zeros for no
                label. None means that no item has a label.
            edge_index: The edges [2, edge] of both networks. Leave it out for dense graphs.
            batch: [node], each node's graph. It may be left out where the shapes and edges show
                which nodes belong together.
            mask: [item] or [sequence, epoch], false for an item such as padding, which counts in
                no term.
            node_mask: [..., N] or [node], false for a channel that is dead or padding.
            edge_mask: [..., N, N] or [edge], false for an edge that is absent.
            progress: The share of the training that is done, from 0 to 1. `dkd` ramps its terms up
                over the first tenth.

        Returns:
            Scalars by name, without the terms whose weight is zero. `stage` is the student's
            cross-entropy, and `teacher_stage` is that of a teacher that learns.

        Raises:
            InputError: If a term needs a field that an output lacks. The message names the weight
                to set to zero.
        """
        check_mask("mask", mask, list(student.logits.shape[:-1]))
        has_soft_labels = (
            y is not None and y.is_floating_point() and y.dim() == student.logits.dim()
        )
        if y is not None and mask is not None:
            if has_soft_labels:
                y = zero_masked(y, mask)
            else:
                signed = y if y.is_signed() else y.long()
                y = torch.where(mask, signed, -1)
        terms = self._supervised_terms(student, y, self.method.stage)
        if self.method.teacher == "none":
            return terms
        if teacher is None:
            raise InputError(f"{self.method.name} needs a teacher's output.")
        if self.trains_teacher:
            teacher_terms = self._supervised_terms(teacher, y, 1.0)
            terms |= {f"teacher_{name}": value for name, value in teacher_terms.items()}
        else:
            teacher = teacher.detach()

        weight_names = self.method.needs().keys()
        if weight_names and all(getattr(self.method, name) == 0 for name in weight_names):
            return terms
        self._check_terms_are_computable(teacher, student, y)
        if has_soft_labels and y is not None:
            y = y.argmax(-1).where(y.any(-1), -1)
        if mask is not None:
            node_mask = without_masked_items(node_mask, mask, student, edge_index, batch)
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
            distillation_terms = self.method.terms(pair)
        for name, value in distillation_terms.items():
            if weights.get(name) != 0:
                terms[name] = value
        return terms

    def extra_repr(self) -> str:
        return repr(self.method)

    def _supervised_terms(self, output: Output, y: Tensor | None, weight: float) -> Terms:
        """Return the terms that need no other network, which are cross-entropy and the penalty."""
        terms = {}
        if y is not None and weight:
            terms["stage"] = weight * stage_loss(output.logits, y, self.class_weights)
        if output.penalty is not None:
            terms["penalty"] = output.penalty
        return terms

    def _check_terms_are_computable(
        self, teacher: Output, student: Output, y: Tensor | None
    ) -> None:
        """Raise an `InputError` if a term whose weight is not zero lacks one of its inputs."""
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
