"""Channel graphs as pictures, for TensorBoard and for notebooks."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from torch import Tensor

from stgraph_kd.distill.graphs import channel_graphs
from stgraph_kd.distill.output import Output
from stgraph_kd.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def draw_graphs(
    channels: Sequence[str] | None = None,
    *,
    edge_index: Tensor | None = None,
    batch: Tensor | None = None,
    **outputs: Output,
) -> Figure:
    """Draw each network's channel graph as a matrix, averaged over a batch.

    White means that an edge has an even share of its row's weight.

    Args:
        channels: The names of a graph's nodes. By default the nodes are numbered.
        edge_index: The edges [2, edge]. Leave it out for dense graphs.
        batch: [node], each node's graph. It may be left out where the shapes and edges show which
            nodes belong together.
        **outputs: An output for each panel, by its title, as in `teacher=..., student=...`.

    Returns:
        A Matplotlib figure.
    """
    from stgraph_kd.drawing.matrices import adjacencies

    panels = {}
    for role, output in outputs.items():
        mean = channel_graphs(output, edge_index=edge_index, batch=batch).mean(0)
        names = [str(number) for number in range(len(mean))] if channels is None else channels
        if len(names) != len(mean):
            raise InputError(f"The {role}'s graphs have {len(mean)} nodes, not {len(names)}.")
        panels[role] = (list(names), mean.cpu().numpy())
    return adjacencies(panels)


def log_graphs(
    writer: Any,
    step: int,
    channels: Sequence[str] | None = None,
    *,
    edge_index: Tensor | None = None,
    batch: Tensor | None = None,
    **outputs: Output,
) -> None:
    """Add the figure of `draw_graphs` to TensorBoard's Images tab.

    Args:
        writer: A `torch.utils.tensorboard.SummaryWriter`.
        step: The training step, which is the position on TensorBoard's slider.
        channels: The names of a graph's nodes. By default the nodes are numbered.
        edge_index: The edges [2, edge]. Leave it out for dense graphs.
        batch: [node], each node's graph. It may be left out where the shapes and edges show which
            nodes belong together.
        **outputs: An output for each panel, by its title, as in `teacher=..., student=...`.
    """
    from stgraph_kd.drawing import as_pixels

    figure = draw_graphs(channels, edge_index=edge_index, batch=batch, **outputs)
    writer.add_image("pictures/channel_graphs", as_pixels(figure), step, dataformats="HWC")
