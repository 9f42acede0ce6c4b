"""Real trials of imagined left and right fists, with real artefacts, and one way to train."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import mne
import numpy as np
import torch
from common import SHARED
from torch import Tensor, nn
from torch_geometric.data import Batch, Data

from stgraph_kd.data import CorruptChannels, PickChannels, epochs_to_graphs
from stgraph_kd.memory import keep_freed_memory
from stgraph_kd.training.optimisers import Optimisers, ParameterGroup

sys.path.append(str(SHARED / "tools"))
from real_artefacts import add_artefacts, load_bank

SFREQ = 80
BATCH = 32
PEOPLE = sorted(path.stem for path in (SHARED / "data/eegmmidb").glob("*.npz"))
HELD_OUT = PEOPLE[::4]
DEVELOPMENT = [person for person in PEOPLE if person not in HELD_OUT]
MONTAGES: dict[str, list[str] | None] = {
    "64": None,
    "8 motor": ["FC3", "FC4", "C3", "Cz", "C4", "CP3", "CP4", "Pz"],
    "4 headband": ["AF7", "AF8", "TP7", "TP8"],
    "4 motor": ["C3", "Cz", "C4", "Pz"],
}


@cache
def _trials_of(person: str) -> list[Data]:
    arrays = np.load(SHARED / f"data/eegmmidb/{person}.npz")
    info = mne.create_info(arrays["channels"].tolist(), SFREQ, "eeg")
    epochs = mne.EpochsArray(1e-6 * arrays["scale_uv"] * arrays["signals"], info, verbose="error")
    y = arrays["condition"] == "right"
    return epochs_to_graphs(epochs, y, features="signals", neighbours=8, subject=person)


def trials(people: Sequence[str], montage: str = "64") -> list[Data]:
    graphs = [graph for person in people for graph in _trials_of(person)]
    channels = MONTAGES[montage]
    return graphs if channels is None else list(map(PickChannels(channels), graphs))


def spoil(graphs: Sequence[Data], seed: int) -> tuple[list[Data], np.ndarray]:
    """Add real artefacts to a quarter of each trial's channels, and say which [trial, channel]."""
    rng = np.random.default_rng(seed)
    signals = np.stack([graph.x for graph in graphs])
    where = rng.random(signals.shape[:2]).argsort(1) < signals.shape[1] // 4
    spoilt = add_artefacts(signals, where, load_bank(SHARED / "data/lode", SFREQ), rng)
    copies = [graph.clone() for graph in graphs]
    for graph, x in zip(copies, torch.from_numpy(spoilt), strict=True):
        graph.x = x
    return copies, where


def as_arrays(graphs: Sequence[Data]) -> Data:
    """Stack trials of one montage, which spares a peer the cost of collating graphs."""
    trial = torch.arange(len(graphs)).repeat_interleave(graphs[0].num_nodes)
    x = torch.cat([graph.x for graph in graphs])
    return Data(x, y=torch.cat([graph.y for graph in graphs]), batch=trial)


def logits_of(model: nn.Module, batch: Data) -> Tensor:
    answer = model(batch)
    return answer if isinstance(answer, Tensor) else answer.logits


def _collate_for(model: nn.Module) -> Callable[[Sequence[Data]], Data]:
    return as_arrays if getattr(model, "takes_arrays", False) else Batch.from_data_list


def fit(
    model: nn.Module,
    graphs: Sequence[Data] | Callable[[], Sequence[Data]],
    *,
    passes: int = 20,
    rate: float = 5e-3,
    augment: bool = True,
) -> float:
    """Train with the optimiser, schedule and augmentation of `tune_models`. Return the seconds.

    Args:
        graphs: The trials, or a function that draws them anew for each pass.
    """
    keep_freed_memory()
    began = time.perf_counter()
    optimisers = Optimisers([ParameterGroup(model.train(), rate)])
    transform = CorruptChannels() if augment else lambda batch: batch
    collate = _collate_for(model)
    for index in range(passes):
        drawn = graphs() if callable(graphs) else graphs
        steps = torch.randperm(len(drawn)).tensor_split(-(-len(drawn) // BATCH))
        for step, members in enumerate(steps):
            batch = transform(collate([drawn[member] for member in members.tolist()]))
            nn.functional.cross_entropy(logits_of(model, batch), batch.y).backward()
            optimisers.step((index + (step + 0.5) / len(steps)) / passes)
    model.eval()
    return time.perf_counter() - began


def batches(model: nn.Module, graphs: Sequence[Data]) -> Iterator[Data]:
    for first in range(0, len(graphs), BATCH):
        yield _collate_for(model)(graphs[first : first + BATCH])


@torch.no_grad()
def accuracy(model: nn.Module, graphs: Sequence[Data]) -> float:
    right = [logits_of(model, batch).argmax(1) == batch.y for batch in batches(model, graphs)]
    return 100 * float(torch.cat(right).float().mean())
