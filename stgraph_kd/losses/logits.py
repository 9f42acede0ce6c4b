"""Losses on logits [..., stage]. Labels below zero are unscored and count nowhere."""

from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from stgraph_kd.losses.masking import masked_mean


def _kl(teacher: Tensor, student: Tensor) -> Tensor:
    log_p, log_q = (z.transpose(0, -1).log_softmax(0) for z in (teacher, student))
    return (log_p.exp() * (log_p - log_q)).sum(0, keepdim=True).transpose(0, -1)[..., 0]


def stage_loss(logits: Tensor, stages: Tensor, weight: Tensor | None = None) -> Tensor:
    """Cross-entropy for each scored epoch."""
    total = cross_entropy(
        logits.flatten(0, -2), stages.flatten(), weight, ignore_index=-1, reduction="sum"
    )
    return total / (stages >= 0).sum().clamp_min(1)


def logit_loss(
    teacher: Tensor, student: Tensor, mask: Tensor | None = None, temperature: float = 1.0
) -> Tensor:
    """Hinton's T² KL(teacher ‖ student) between softened predictions."""
    return temperature**2 * masked_mean(_kl(teacher / temperature, student / temperature), mask)


def decoupled_loss(
    teacher: Tensor, student: Tensor, stages: Tensor, temperature: float = 4.0
) -> tuple[Tensor, Tensor]:
    """DKD's two terms: the scored stage against the rest, and among the rest."""
    target = one_hot(stages.clamp_min(0), teacher.size(-1)).bool()
    softened = teacher / temperature, student / temperature
    rest = [z.masked_fill(target, -1e9) for z in softened]
    # The odds of the target, as logits of two classes.
    odds = [
        (z.where(target, 0).sum(-1, keepdim=True) - others.logsumexp(-1, keepdim=True))
        * z.new_tensor([1, 0])
        for z, others in zip(softened, rest, strict=True)
    ]
    return (
        temperature**2 * masked_mean(_kl(*odds), stages >= 0),
        temperature**2 * masked_mean(_kl(*rest), stages >= 0),
    )
