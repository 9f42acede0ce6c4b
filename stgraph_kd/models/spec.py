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
    #: Whether it leaves out the epochs of a channel that are not EEG, beside those that are flat.
    screens: bool = False
    #: Its logits are divided by this, which was fitted on the validation subjects.
    temperature: float = 1.0
