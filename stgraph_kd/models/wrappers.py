"""Wrappers that call graph models with plain tensors, as PyG's `Explainer` and exporters need."""

from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.utils import to_dense_adj

from stgraph_kd.distill import run_model
from stgraph_kd.errors import InputError
from stgraph_kd.models.signal_gcn import SignalGCN
from stgraph_kd.models.stgcn import STGCN


class TensorInput(nn.Module):
    """Wrap a model so that it takes tensors and returns logits, as PyG's `Explainer` needs.

    Args:
        model: Any model that `stgraph_kd.distill.run_model` can run.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self.train(model.training)

    def forward(self, x: Tensor, edge_index: Tensor, **fields: Tensor) -> Tensor:
        """Run the model on a graph that is given as tensors.

        Args:
            x: Node features or signals [node, ...].
            edge_index: The edges [2, edge].
            **fields: The graph's other attributes, such as `pos` or `batch`.

        Returns:
            Logits [item, class].
        """
        return run_model(self.model, Data(x, edge_index, **fields)).logits


class FixedMontage(nn.Module):
    """Wrap a model so that it takes plain tensors of one montage, as exporters need.

    Args:
        model: A `SignalGCN`, whose items are trials, or an `STGCN`, whose items are the epochs of
            one sequence.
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
        # A sleep graph repeats its edges in every epoch, so those of the first suffice.
        first_edges = graph.edge_index[:, graph.edge_index[1] < channels]
        self.model = model
        self.register_buffer("pos", graph.pos[:channels].clone())
        joined = to_dense_adj(first_edges.flip(0), max_num_nodes=channels)[0]
        self.register_buffer("edge_mask", joined > 0)
        self.train(model.training)

    def forward(self, x: Tensor, *edge_attr: Tensor) -> Tensor:
        """Run the model on the montage's channels, in the order of the graph's nodes.

        Args:
            x: Signals or features [item, channel, ...].
            *edge_attr: For an `STGCN` with `edge_dim`, one tensor
                [item, channel, channel, `edge_dim`].

        Returns:
            Logits [item, class].
        """
        return self.model.dense(x, self.pos, self.edge_mask, *edge_attr)
