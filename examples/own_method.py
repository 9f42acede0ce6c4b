"""A distillation method of your own: the student learns which epochs are alike.

This is similarity-preserving distillation (Tung and Mori, ICCV 2019). To compare it with other
methods, widths and models:

    stgraph-kd compare nights --config examples/own_method.toml --out comparison
"""

from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import mse_loss, normalize

from stgraph_kd.distill import Method, Pair, weight


@dataclass(frozen=True, kw_only=True)
class Similarity(Method):
    #: The weight's usual value, and the range that a study searches.
    similarity: float = weight(100.0, search=(1, 1000), needs=("epochs",))

    def terms(self, pair: Pair) -> dict[str, Tensor]:
        teacher, student, mask = pair.epochs()
        loss = mse_loss(_similarities(student, mask), _similarities(teacher, mask))
        return {"similarity": self.similarity * loss}


def _similarities(features: Tensor, mask: Tensor | None) -> Tensor:
    """From [sequence, epoch, feature] to [sequence, epoch, epoch]. Padding counts as zeros."""
    if mask is not None:
        features = features.where(mask.unsqueeze(-1), 0)
    return normalize(features @ features.mT, dim=-1)
