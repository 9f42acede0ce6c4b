"""The description of a sleep network that is stored with its weights."""

from dataclasses import dataclass

from stgraph_kd.data.graph import Neighbours


@dataclass(frozen=True, kw_only=True)
class Spec:
    """All that is needed to build a sleep network again.

    It is stored with the weights, so a new field needs a default under which older weights still
    compute what they did.
    """

    #: A key of `MODELS`, or `"adapter"` for a model of your own.
    model: str
    #: The name of the network's preprocessing.
    front: str
    #: The size of the last axis of the preprocessing's output.
    features: int
    #: The names of the channels that it was trained on, in their order.
    channels: tuple[str, ...]
    #: The number of features in its hidden layers.
    width: int
    #: The number of epochs in a training sequence.
    sequence: int
    #: Whether it reads no later epoch, as real-time staging requires.
    causal: bool = False
    #: Whether its CNN keeps the paper's order of layers, with dropout before the first pooling.
    paper: bool = False
    #: For each channel, the indices of those with an edge to it. None is the complete graph.
    neighbours: Neighbours | None = None
    #: Whether TinySleepNet's LSTM starts anew after each `sequence`, as it does in training.
    restarts: bool = False
    #: Whether signals lose each epoch's mean, which a DC-coupled amplifier makes very large.
    centred: bool = False
    #: Whether `stgcn` subtracts the night's background spectrum from its spectrogram.
    relative: bool = False
    #: Whether that background follows changes of gain, and forgets distant epochs.
    recovers: bool = False
    #: Whether the edge scores of `stgcn` also read the features of `MeasuredEdges`.
    measures_edges: bool = False
    #: Whether it has an `ArtefactDetector`. Flat channels are left out either way.
    detects_artefacts: bool = False
    #: Whether it rejects artefacts by the fixed tests of run format 3.
    screens: bool = False
    #: Whether it gives no stage for an epoch in which any channel is unusable.
    needs_all_channels: bool = False
    #: The calibration temperature, fitted on the validation subjects, that divides its logits.
    temperature: float = 1.0
