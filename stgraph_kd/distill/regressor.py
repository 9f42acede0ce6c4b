"""The learned map from the student's features to the teacher's, for FitNets."""

from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin


class Regressor(LazyModuleMixin, nn.Module):
    """A lazy linear layer that maps `x` to `width` features. Its first call sets both sizes."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.UninitializedParameter()
        self.bias = nn.UninitializedParameter()

    def initialize_parameters(self, x: Tensor, width: int) -> None:
        if self.has_uninitialized_params():
            bound = x.size(-1) ** -0.5
            self.weight.materialize((width, x.size(-1)))
            self.bias.materialize((width,))
            nn.init.uniform_(self.weight, -bound, bound)
            nn.init.uniform_(self.bias, -bound, bound)

    def forward(self, x: Tensor, width: int) -> Tensor:
        return nn.functional.linear(x.to(self.weight.dtype), self.weight, self.bias)
