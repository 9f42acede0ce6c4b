"""Networks that wrap a user's model, so that it trains and stages as ours do."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch_geometric.data import Batch

from stgraph_kd.data import Sequences
from stgraph_kd.data.preprocessing import EPOCH_SAMPLES
from stgraph_kd.distill import Output, run_model
from stgraph_kd.errors import InputError, listing
from stgraph_kd.models.adapter import Adapter
from stgraph_kd.models.network import Network
from stgraph_kd.models.spec import Spec
from stgraph_kd.models.windows import cut_into_pieces, join_pieces
from stgraph_kd.sleep import STAGES


class AdaptedModel(Network):
    """A `Network` around a user's model of plain tensors, which an `Adapter` describes."""

    ENCODERS: ClassVar = {name: name for name in ("signals", "spectrogram", "entropy", "features")}
    TEACHER_WIDTH = STUDENT_WIDTH = 0
    LEARNING_RATE = 1e-3
    HAS_COMPACT_ENCODING = False

    def __init__(self, spec: Spec, adapter: Adapter) -> None:
        super().__init__(spec)
        self.adapter = adapter
        self.module = adapter.build()
        epoch_layers = [adapter.epoch_layer] if adapter.epoch_layer else []
        self.layers = [*epoch_layers, *adapter.channel_layers]
        known = [name for name, _ in self.module.named_modules() if name]
        missing = [name for name in self.layers if name not in known]
        if missing:
            raise InputError(
                f"{adapter.name} has no layer {listing(missing)}. It has {listing(known, 30)}."
            )
        self._dry_run()

    @torch.no_grad()
    def _dry_run(self) -> None:
        """Run the model on three dummy epochs, to fail before training and to size lazy layers."""
        size = self.spec.features if self.spec.front == "features" else EPOCH_SAMPLES
        sine = torch.arange(float(size)).sin()
        x = self.front(sine.expand(3, len(self.spec.channels), size))
        graph = self.channel_graph.sequence_graph(3).update({"x": x.flatten(0, 1)})
        try:
            self.eval()(graph)
        except Exception as error:
            raise InputError(
                f"{self.adapter.name} cannot run as its adapter describes it: {error}"
            ) from error
        self.train()

    @property
    def parameter_count(self) -> int:
        """The number of parameters of the user's model, without our artefact detector's."""
        return sum(parameter.numel() for parameter in self.module.parameters())

    def scale(self, batch: Sequences) -> Tensor:
        """Return [sequence, epoch, channel, value], standardised or times the adapter's `scale`."""
        if self.adapter.scale is None:
            return super().scale(batch).flatten(3)
        return batch.x.flatten(3) * (self.adapter.scale * batch.mask.unsqueeze(-1))

    @contextmanager
    def _capture_layer_outputs(self) -> Iterator[dict[str, Tensor]]:
        """Yield a dict that collects the outputs of the adapter's layers by name as they run."""
        outputs: dict[str, Tensor] = {}

        def capture(name: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
            outputs[name] = output[0] if isinstance(output, tuple) else output

        hooks = [
            self.module.get_submodule(name).register_forward_hook(partial(capture, name))
            for name in self.layers
        ]
        try:
            yield outputs
        finally:
            for hook in hooks:
                hook.remove()

    def classify(self, nodes: Tensor, batch: Sequences) -> Output:
        """Run the user's model in its own input layout, and reshape its results by epoch."""
        adapter = self.adapter
        takes_epochs = adapter.takes == "epochs"
        # A model of sequences gets them at the one length that it was trained on.
        pieces = cut_into_pieces(nodes, 1 if takes_epochs else self.spec.sequence)
        with self._capture_layer_outputs() as outputs:
            if takes_epochs:
                logits = self.module(pieces[:, 0])
            elif adapter.takes == "sequences":
                logits = self.module(pieces)
            else:
                logits = self.module(pieces.transpose(1, 2).flatten(2))

        def per_epoch(values: Tensor, *shape: int) -> Tensor:
            return join_pieces(values.reshape(pieces.size(0), pieces.size(1), *shape), nodes)

        _check_axis("it", logits, adapter.stage_axis, len(STAGES), "stages")
        logits = per_epoch(logits.transpose(adapter.stage_axis, -1), len(STAGES))
        epochs = logits
        if adapter.epoch_layer:
            epochs = outputs[adapter.epoch_layer]
            if epochs.size(0) != pieces.size(0) * pieces.size(1):
                _check_axis(adapter.epoch_layer, epochs, 0, pieces.size(0), "sequences")
            if not takes_epochs:
                epochs = epochs.transpose(adapter.feature_axis, -1)
            epochs = per_epoch(epochs, -1)
        parts = []
        for name in adapter.channel_layers:
            _check_axis(name, outputs[name], adapter.channel_axis, nodes.size(2), "channels")
            row_is_epoch = outputs[name].size(0) == pieces.size(0) * pieces.size(1)
            part = outputs[name].movedim(adapter.channel_axis, 1 if row_is_epoch else 2)
            parts.append(per_epoch(part, nodes.size(2), -1))
        return Output(logits, epochs, torch.cat(parts, -1) if parts else None)


class AdaptedGraphModel(AdaptedModel):
    """A `Network` around a user's PyG model, which an `Adapter` describes."""

    TAKES_EDGE_LISTS = True

    def classify(self, nodes: Tensor, batch: Sequences) -> Output:
        """Run the user's model on a PyG batch, and reshape its results by sequence and epoch."""
        sequences, epochs, channels = batch.mask.shape
        graphs = self._to_graph_batch(nodes, batch)
        with self._capture_layer_outputs() as outputs:
            output = run_model(self.module, graphs, graphs.epoch_index, sequences * epochs)
        _check_axis("it", output.logits, -1, len(STAGES), "stages")
        if self.adapter.epoch_layer:
            output = output._replace(epochs=outputs[self.adapter.epoch_layer])
        if self.adapter.channel_layers:
            parts = [outputs[name] for name in self.adapter.channel_layers]
            output = output._replace(nodes=torch.cat(parts, -1))

        def by_epoch(values: Tensor | None, *inner_axes: int) -> Any:
            if values is None:
                return None
            return values.reshape(sequences, epochs, *inner_axes, values.size(-1))

        scores = output.scores
        if scores is not None and scores.dim() > 1:
            scores = scores.expand(sequences * epochs, channels, channels)
            scores = by_epoch(scores, channels)
        elif scores is not None and batch.edge_index is None:
            # The caller gave complete graphs, and expects dense scores.
            source, target = graphs.edge_index
            dense = scores.new_full((graphs.x.size(0), channels), -torch.inf)
            scores = by_epoch(dense.index_put((target, source % channels), scores), channels)
        return Output(
            logits=by_epoch(output.logits),
            epochs=by_epoch(output.epochs),
            nodes=by_epoch(output.nodes, channels),
            scores=scores,
            penalty=output.penalty,
        )

    def _to_graph_batch(self, x: Tensor, batch: Sequences) -> Batch:
        """Return the sequences as a PyG batch with the scaled input `x` as its node features.

        Padding stays in the batch, but no temporal edge leads into it.
        """
        sequences, epochs, channels = batch.mask.shape
        nodes = torch.arange(sequences * epochs * channels, device=x.device)
        epoch_index = batch.epoch_index
        epoch = epoch_index % epochs
        sequence = epoch_index // epochs
        later = nodes[(epoch > 0) & (epoch < batch.lengths[sequence])]
        if batch.edge_index is None:
            batch = self.with_own_edges(batch)
        return Batch(
            x=x.flatten(0, 2),
            edge_index=batch.edge_index,
            temporal_edge_index=torch.stack([later - channels, later]),
            epoch_index=epoch_index,
            epoch=epoch,
            channel=nodes % channels,
            montage=self.channel_graph.montage.to(x)[nodes % channels],
            pos=self.channel_graph.pos.to(x)[nodes % channels],
            present=batch.mask.flatten(),
            # A model gets the number of epochs from this, and never their stages.
            y=torch.full_like(batch.y, -1).flatten(),
            batch=sequence,
            ptr=torch.arange(sequences + 1, device=x.device) * epochs * channels,
        )


def _check_axis(layer: str, values: Tensor, axis: int, size: int, what: str) -> None:
    """Raise a `ValueError` unless the output `values` of `layer` has `size` entries on `axis`."""
    if values.size(axis) != size:
        raise ValueError(
            f"{layer} gives {tuple(values.shape)}, without {size} {what} on axis {axis}"
        )
