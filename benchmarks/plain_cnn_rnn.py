"""The paper's pair as one would first write it: layer by layer, with Adam, in float32."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Plain(nn.Module):
    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        later = [
            layer
            for _ in range(3)
            for layer in (nn.Conv1d(width, width, 8, padding="same"), nn.ReLU())
        ]
        first = (
            nn.ConstantPad1d((12, 13), 0),
            nn.Conv1d(1, width, 50, 25),
            nn.ReLU(),
            nn.Dropout(0.5),
            nn.MaxPool1d(8),
        )
        self.encoder = nn.Sequential(*first, *later, nn.MaxPool1d(4), nn.Flatten())
        self.recurrent = nn.LSTM(channels * 3 * width, width, batch_first=True, bidirectional=True)
        self.dropout = nn.Dropout(0.5)
        self.head = nn.Linear(2 * width, 5)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        nodes = self.encoder(x.reshape(-1, 1, x.size(-1))).reshape(*x.shape[:3], -1)
        epochs = self.recurrent(self.dropout(nodes.flatten(2)))[0]
        return self.head(self.dropout(epochs)), nodes, epochs


def _relative(distances: Tensor) -> Tensor:
    return distances / distances.mean((-1, -2), keepdim=True)


def one_pass(
    networks: list[Plain],
    optimiser: torch.optim.Optimizer,
    x: Tensor,
    y: Tensor,
    beta: float = 5,
    gamma: float = 1,
) -> None:
    """One network alone, or two mutually, over sequences [n, 20, channel, 3000]."""
    for rows in torch.randperm(len(x)).split(16):
        outputs = [network.train()(x[rows]) for network in networks]
        loss = sum(
            functional.cross_entropy(z.flatten(0, 1), y[rows].flatten()) for z, _, _ in outputs
        )
        if len(networks) == 2:
            p, q = ((-_relative(torch.cdist(n, n).square())).log_softmax(-1) for _, n, _ in outputs)
            loss = loss + beta * (p.exp() * (p - q)).sum(-1).mean()
            loss = loss + gamma * functional.huber_loss(
                *(_relative(torch.cdist(e, e)) for _, _, e in outputs)
            )
        optimiser.zero_grad()
        loss.backward()  # type: ignore[union-attr]
        optimiser.step()
