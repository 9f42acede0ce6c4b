"""A PyG model of your own teaches our sleep student: python pyg_teacher.py OUT. Simulated."""

import sys
from pathlib import Path

import torch
from torch import nn
from torch_geometric.data import Batch

from stgraph_kd import Adapter, simulate, train
from stgraph_kd.distill import Output
from stgraph_kd.nn import ChannelPooling, SpatioTemporalBlock


class Teacher(nn.Module):
    def __init__(self, bands: int = 9, width: int = 32) -> None:
        super().__init__()
        self.embed = nn.Linear(bands + 3, width)
        self.block = SpatioTemporalBlock(width, width)
        self.pooling = ChannelPooling(width)
        self.head = nn.Linear(width, 5)

    def forward(self, batch: Batch) -> Output:
        h = self.embed(torch.cat([batch.x, batch.pos], 1))
        nodes = self.block(h, batch.edge_index, batch.temporal_edge_index, batch.present)
        epochs = self.pooling(nodes, batch.epoch_index, len(batch.y), batch.present)
        scores = self.block.adjacency.scores(h, batch.edge_index)
        return Output(self.head(epochs), epochs, nodes, scores)


out = Path(sys.argv[1])
nights = simulate(out / "nights", subjects=8, hours=2)
teacher = Adapter(Teacher, takes="graphs", preprocessing="entropy")
results = train(nights, out / "run", teacher_adapter=teacher, neighbours=4)
print(f"the student's accuracy on a simulated stranger: {results['student']['accuracy']:.0%}")
