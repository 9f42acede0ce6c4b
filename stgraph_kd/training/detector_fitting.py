"""Fit an `ArtefactDetector` to a training set. It takes seconds, and its result is cached."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from stgraph_kd import cache
from stgraph_kd.data.artefact_examples import EXAMPLE_EPOCHS, ArtefactSimulator
from stgraph_kd.data.builder import GraphBuilder
from stgraph_kd.data.graph import ChannelGraph
from stgraph_kd.data.moments import measure_moments
from stgraph_kd.data.prepare import PreparedNight
from stgraph_kd.data.preprocessing import Spectrogram
from stgraph_kd.models.detector import EVIDENCE, RULES, ArtefactDetector

_CHANNELS_OF_ALL_EXAMPLES = 300
_MOST_CHANNELS_OF_ONE = 3
_SHARE_FOREIGN = 0.4
_SHARE_WITH_A_BAD_CHANNEL = 0.2
# Examples are shorter than nights, so their reference forgets sooner.
_MEMORY_EPOCHS = 100
_MOST_BRIEF_EPOCHS = 10
_LEAST_CHANGE = 0.3
_STEPS = 600
_BATCH = 1024
_RATE = 0.05
# Calling EEG noise costs a whole night, so that error weighs more than the other.
_WEIGHT_OF_NOISE = 0.3
_WEIGHT_OF_FOREIGN_EEG = 6.0
# Real devices are stranger than made-up ones. The rules learn with their logits raised so far.
_STRANGENESS = (2.0, 2.0)


class _Example(NamedTuple):
    montage: Tensor
    is_foreign: bool
    #: All [epoch, channel, ...]. See `ArtefactDetector.measure` and `CorruptedChannel`.
    present: Tensor
    measures: Tensor
    inputs: Tensor
    unusable: Tensor
    is_noise: Tensor
    length: Tensor


def fit_detector(
    detector: ArtefactDetector,
    channels: tuple[str, ...],
    nights: Sequence[PreparedNight],
    seed: int,
) -> None:
    """Train a detector on the CPU, and leave torch's generator as it was."""
    graph = ChannelGraph(channels)
    builder = GraphBuilder(Spectrogram.name, graph)
    detector.scaler.fit(graph.montage, measure_moments(builder, nights, relative=True))
    contents = [(n.arrays[Spectrogram.name].name, n.kept, n.stages.tobytes()) for n in nights]
    path = cache.entry("detector", contents, channels, detector.causal, seed, suffix=".npy")
    if not cache.is_complete(path):
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            examples = _examples(detector, graph, nights, np.random.default_rng(seed))
            _fit_describer(detector, examples)
            _fit_rules(detector, examples)
        cache.save_array(path, parameters_to_vector(detector.parameters()).detach().numpy())
    vector_to_parameters(torch.from_numpy(np.load(path)), detector.parameters())


@torch.no_grad()
def _examples(
    detector: ArtefactDetector,
    graph: ChannelGraph,
    nights: Sequence[PreparedNight],
    rng: np.random.Generator,
) -> list[_Example]:
    usual_levels, _ = detector.scaler.statistics(graph.montage)
    live = {night: names for night in nights if (names := _live_channels(night, graph.channels))}
    examples: list[_Example] = []
    while sum(len(each.montage) for each in examples) < _CHANNELS_OF_ALL_EXAMPLES:
        night = list(live)[rng.integers(len(live))]
        names = rng.permutation(live[night])[:_MOST_CHANNELS_OF_ONE].tolist()
        rows = [graph.channels.index(name) for name in names]
        columns = [night.channels.index(name) for name in names]
        is_foreign = rng.random() < _SHARE_FOREIGN
        spoiler = ArtefactSimulator(night, is_foreign, rng)
        # Only other channels can show that one is bad all night.
        has_bad_one = len(names) > 1 and rng.random() < _SHARE_WITH_A_BAD_CHANNEL
        spoilt = [
            spoiler.channel(column, usual_levels[row], is_always_bad=has_bad_one and row == rows[0])
            for row, column in zip(rows, columns, strict=True)
        ]
        spectrograms, *labels = (torch.stack(each, 1) for each in zip(*spoilt, strict=True))
        montage = graph.montage[rows]
        present = torch.from_numpy(night.present[spoiler.epochs][:, columns])
        measured = detector.measure(spectrograms, montage)
        examples.append(_Example(montage, is_foreign, present, *measured, *labels))
    return examples


def _live_channels(night: PreparedNight, channels: Sequence[str]) -> list[str]:
    pairs = zip(night.channels, night.present.any(0), strict=True)
    return [name for name, is_live in pairs if is_live and name in channels]


def _rows(examples: Sequence[_Example], values: Iterable[Tensor]) -> Tensor:
    """One row for each live channel of each epoch."""
    return torch.cat([own[each.present] for each, own in zip(examples, values, strict=True)])


def _fit_describer(detector: ArtefactDetector, examples: Sequence[_Example]) -> None:
    for layer in detector.describer:
        if isinstance(layer, nn.Linear):
            layer.reset_parameters()
    inputs = _rows(examples, (each.inputs for each in examples))
    is_novel = _rows(examples, (each.unusable.clamp_min(each.is_foreign) for each in examples))
    is_noise = _rows(examples, (each.is_noise for each in examples))
    is_usable = _rows(examples, (each.unusable < 0.5 for each in examples))
    targets = torch.stack([is_novel, is_noise.float()], 1)
    # What is spoilt but not drowned is neither noise nor its opposite.
    of_noise = _WEIGHT_OF_NOISE * is_noise + is_usable
    weights = torch.stack([torch.ones_like(is_novel), of_noise], 1)
    _minimise(detector.describer.parameters(), detector.describer, inputs, targets, weights)


def _fit_rules(detector: ArtefactDetector, examples: Sequence[_Example]) -> None:
    @torch.no_grad()
    def evidence_of(example: _Example) -> Tensor:
        logits = detector.describer(example.inputs)
        logits += example.is_foreign * torch.rand(()) * torch.tensor(_STRANGENESS)
        descriptions = torch.cat([example.measures, logits], -1)
        return detector.evidence(
            descriptions[None], example.present[None], example.montage, memory=_MEMORY_EPOCHS
        )[0][0]

    evidence = _rows(examples, map(evidence_of, examples))
    unusable = _rows(examples, (each.unusable for each in examples))
    is_foreign = _rows(examples, (torch.full_like(e.unusable, e.is_foreign) for e in examples))
    # Each rule is a logistic regression of its own kind of fault against all that is usable.
    # Fitted together, they share the faults out differently with every seed.
    is_own = _own_faults(evidence, _rows(examples, (each.length for each in examples)))
    of_faults = unusable.unsqueeze(1) * is_own
    of_eeg = (1 - unusable) * (1 + (_WEIGHT_OF_FOREIGN_EEG - 1) * is_foreign)
    weights = of_faults + of_eeg.unsqueeze(1)
    parameters = [detector.rule_weights, detector.rule_biases]
    targets = of_faults / weights.clamp_min(1e-9)
    _minimise(parameters, detector.rule_logits, evidence, targets, weights, rate=3 * _RATE)


def _own_faults(evidence: Tensor, length: Tensor) -> Tensor:
    """Return [row, rule]: whether the row's fault, if it has one, is for that rule to find."""
    found = dict(zip(EVIDENCE, evidence.T, strict=True))
    is_brief = length <= _MOST_BRIEF_EPOCHS
    is_long = ~is_brief & (length < EXAMPLE_EPOCHS)
    own = {
        "long and loud": is_long & (found["locally loud"] > _LEAST_CHANGE),
        "long and quiet": is_long & (found["locally loud"] < -_LEAST_CHANGE),
        "brief and loud": is_brief & (found["loud"] > 0),
        "brief and quiet": is_brief & (found["loud"] < 0),
        "brief noise": (length < EXAMPLE_EPOCHS) & (found["noise"] > 0),
        "no EEG at all": (length == EXAMPLE_EPOCHS) & (found["local noise"] > -1),
        "outvoted": ~is_brief & (found["louder than others"] > _LEAST_CHANGE),
    }
    return torch.stack([own[name] for name in RULES], 1)


def _minimise(
    parameters: Iterable[nn.Parameter],
    logits_of: Callable[[Tensor], Tensor],
    inputs: Tensor,
    targets: Tensor,
    weights: Tensor,
    rate: float = _RATE,
) -> None:
    optimiser = torch.optim.AdamW(parameters, weight_decay=6e-4 / rate, fused=True)
    for step, rows in enumerate(torch.randint(len(inputs), (_STEPS, _BATCH))):
        optimiser.param_groups[0]["lr"] = rate * min((step + 1) / 30, 1 - step / _STEPS)
        logits = logits_of(inputs[rows])
        binary_cross_entropy_with_logits(logits, targets[rows], weights[rows]).backward()
        optimiser.step()
        optimiser.zero_grad()
