"""Models of graphs as modules of plain tensors, which PyG's `Explainer` and exporters need."""

from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.utils import to_dense_adj

from stgraph_kd.distill import run_model
from stgraph_kd.errors import InputError
from stgraph_kd.models.signal_gcn import SignalGCN
from stgraph_kd.models.stgcn import STGCN


class TensorInput(nn.Module):
    """Call a model as `model(x, edge_index, **fields)` and return its logits, for an `Explainer`.

    Args:
        model: Any that `stgraph_kd.distill.run_model` runs. The fields are the other attributes of
            its graphs, such as `pos`.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self.train(model.training)

    def forward(self, x: Tensor, edge_index: Tensor, **fields: Tensor) -> Tensor:
        return run_model(self.model, Data(x, edge_index, **fields)).logits


class FixedMontage(nn.Module):
    """Run a model on arrays of one montage: `x` [item, channel, ...] gives logits [item, class].

    Args:
        model: A `SignalGCN`, whose items are trials, or an `STGCN`, whose items are the epochs of
            one sequence. One with `edge_dim` also takes `edge_attr` [item, channel, channel, dim].
        graph: One graph of that montage, which gives the positions and the edges.
    """

    pos: Tensor
    edge_mask: Tensor

    def __init__(self, model: SignalGCN | STGCN, graph: Data) -> None:
        super().__init__()
        if not isinstance(model, SignalGCN | STGCN):
            raise InputError(f"Give a SignalGCN or an STGCN, and not {type(model).__name__}.")
        if graph.batch is not None:
            raise InputError("Give one graph of the montage, and not a batch.")
        channels = int(graph.channel.max()) + 1 if "channel" in graph else graph.num_nodes
        first_edges = graph.edge_index[:, graph.edge_index[1] < channels]
        self.model = model
        self.register_buffer("pos", graph.pos[:channels].clone())
        joined = to_dense_adj(first_edges.flip(0), max_num_nodes=channels)[0]
        self.register_buffer("edge_mask", joined > 0)
        self.train(model.training)

    def forward(self, x: Tensor, *edge_attr: Tensor) -> Tensor:
        return self.model.dense(x, self.pos, self.edge_mask, *edge_attr)
