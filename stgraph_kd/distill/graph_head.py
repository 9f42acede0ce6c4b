from torch import Tensor, nn


class GraphHead(nn.Module):
    """Lets a student learn a graph over channels that it does not have.

    It predicts the teacher's edge scores from the student's features, and serves only in training.

    Args:
        width: Of the student's features for each item.
        channels: N, the teacher's.

    >>> import torch
    >>> GraphHead(8, 3)(torch.randn(2, 5, 8)).shape
    torch.Size([2, 5, 3, 3])
    """

    def __init__(self, width: int, channels: int) -> None:
        super().__init__()
        self.channels = channels
        self.linear = nn.Linear(width, channels * channels)

    def forward(self, features: Tensor) -> Tensor:
        """[..., width] to scores [..., N, N], for the student's `Output`."""
        return self.linear(features).unflatten(-1, (self.channels, self.channels))
