from dataclasses import dataclass

from stgraph_kd.data.graph import Neighbours


@dataclass(frozen=True, kw_only=True)
class Spec:
    """All that is needed to build a network again. It is stored with the weights.

    So a new field needs a default under which stored weights compute what they did.
    """

    model: str
    #: The name of its preprocessing.
    front: str
    #: The size of the last axis of the preprocessing's output.
    features: int
    channels: tuple[str, ...]
    width: int
    #: The epochs that it is trained on at a time.
    sequence: int
    causal: bool = False
    #: The paper's order of layers.
    paper: bool = False
    #: Its channel graph, if that is thinned.
    neighbours: Neighbours | None = None
    #: Whether TinySleepNet's LSTM starts anew after each `sequence`, as it does in training.
    restarts: bool = False
    #: Whether signals lose each epoch's mean, which a DC-coupled amplifier makes very large.
    centred: bool = False
    #: Whether `stgcn` reads a spectrogram against the night's background.
    relative: bool = False
    #: Whether that background follows changes of gain, and forgets.
    recovers: bool = False
    #: Whether `stgcn` scores its edges by what it measures between the channels, too.
    measures_edges: bool = False
    #: Whether it has an `ArtefactDetector`, which leaves channels out beside those that are flat.
    detects_artefacts: bool = False
    #: Whether the fixed tests of format 3 do that.
    screens: bool = False
    #: Whether it gives no stage for an epoch in which any channel is unusable.
    needs_all_channels: bool = False
    #: Its logits are divided by this, which was fitted on the validation subjects.
    temperature: float = 1.0
