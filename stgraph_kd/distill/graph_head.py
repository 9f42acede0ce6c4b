"""A head that lets a student with few channels learn the teacher's channel graph."""

from torch import Tensor, nn


class GraphHead(nn.Module):
    """Predict the teacher's edge scores from the student's features, with one linear layer.

    It lets a student learn a graph over channels that it does not have, and is used only in
    training.

    Args:
        width: The number of the student's features for each item.
        channels: N, the number of the teacher's channels.

    Example:
        >>> import torch
        >>> GraphHead(8, 3)(torch.randn(2, 5, 8)).shape
        torch.Size([2, 5, 3, 3])
    """

    def __init__(self, width: int, channels: int) -> None:
        super().__init__()
        self.channels = channels
        self.linear = nn.Linear(width, channels * channels)

    def forward(self, features: Tensor) -> Tensor:
        """Predict a graph for each item.

        Args:
            features: The student's features [..., width].

        Returns:
            Edge scores [..., N, N], to give as the `scores` of the student's `Output`.
        """
        return self.linear(features).unflatten(-1, (self.channels, self.channels))
