"""Our layers inside a stock PyG model, for another EEG task: which hand was imagined to move.

The trials are simulated. Imagining one hand weakens the mu rhythm over the other hemisphere.
"""

import torch
from torch import Tensor, nn
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GCNConv

from stgraph_kd.nn import AdaptiveAdjacency, ChannelPooling

ELECTRODES = ("F3", "F4", "C3", "Cz", "C4", "P3", "P4")


def trial(hand: int) -> Data:
    """A node is an electrode, with the log power of four bands."""
    power = torch.randn(len(ELECTRODES), 4)
    power[ELECTRODES.index("C3" if hand else "C4"), 1] -= 3
    edges = torch.ones(len(ELECTRODES), len(ELECTRODES)).nonzero().T
    return Data(torch.cat([power, torch.eye(len(ELECTRODES))], 1), edges, y=torch.tensor([hand]))


class Decoder(nn.Module):
    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.embed = nn.Linear(4 + len(ELECTRODES), width)
        self.adjacency = AdaptiveAdjacency(width)
        self.convolution = GCNConv(width, width)
        self.pooling = ChannelPooling(width)
        self.head = nn.Linear(width, 2)

    def forward(self, batch: Batch) -> Tensor:
        h = self.embed(batch.x).relu()
        h = h + self.convolution(h, batch.edge_index, self.adjacency(h, batch.edge_index)).relu()
        return self.head(self.pooling(h, batch.batch))


torch.manual_seed(0)
trials = [trial(number % 2) for number in range(800)]
model = Decoder()
optimiser = torch.optim.Adam(model.parameters(), 0.01)
for _ in range(15):
    for batch in DataLoader(trials[:600], batch_size=32, shuffle=True):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(batch), batch.y).backward()
        optimiser.step()
test = Batch.from_data_list(trials[600:])
print(f"accuracy on 200 simulated trials: {(model(test).argmax(1) == test.y).float().mean():.0%}")
