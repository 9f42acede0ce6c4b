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

_TOTAL_CHANNELS = 300
_MAX_CHANNELS_PER_EXAMPLE = 3
_SHARE_FOREIGN = 0.4
_SHARE_WITH_A_BAD_CHANNEL = 0.2
# Examples are shorter than nights, so their reference forgets sooner.
_MEMORY_EPOCHS = 100
_MAX_BRIEF_EPOCHS = 10
_MIN_LEVEL_CHANGE = 0.3
_STEPS = 600
_BATCH_SIZE = 1024
_LEARNING_RATE = 0.05
# Calling EEG noise costs a whole night, so that error weighs more than the other.
_WEIGHT_OF_NOISE = 0.3
_WEIGHT_OF_FOREIGN_EEG = 6.0
# Real devices are stranger than simulated ones. So the rules are fitted with a foreign example's
# logits of novelty and noise raised by up to this much.
_FOREIGN_LOGIT_SHIFT = (2.0, 2.0)


class _Example(NamedTuple):
    """A few channels of one short night with synthetic artefacts, and their labels."""

    montage: Tensor
    is_foreign: bool
    #: The rest are [epoch, channel, ...]. See `ArtefactDetector.measure` and `CorruptedChannel`.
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
            examples = _draw_examples(detector, graph, nights, np.random.default_rng(seed))
            _fit_describer(detector, examples)
            _fit_rules(detector, examples)
        cache.save_array(path, parameters_to_vector(detector.parameters()).detach().numpy())
    vector_to_parameters(torch.from_numpy(np.load(path)), detector.parameters())


@torch.no_grad()
def _draw_examples(
    detector: ArtefactDetector,
    graph: ChannelGraph,
    nights: Sequence[PreparedNight],
    rng: np.random.Generator,
) -> list[_Example]:
    """Return the detector's training examples: random short nights with synthetic artefacts."""
    usual_levels, _ = detector.scaler.statistics(graph.montage)
    live_channels = {night: _live_channels(night, graph.channels) for night in nights}
    live_nights = [night for night, names in live_channels.items() if names]
    examples: list[_Example] = []
    while sum(len(example.montage) for example in examples) < _TOTAL_CHANNELS:
        night = live_nights[rng.integers(len(live_nights))]
        names = rng.permutation(live_channels[night])[:_MAX_CHANNELS_PER_EXAMPLE].tolist()
        rows = [graph.channels.index(name) for name in names]
        columns = [night.channels.index(name) for name in names]
        is_foreign = rng.random() < _SHARE_FOREIGN
        simulator = ArtefactSimulator(night, is_foreign, rng)
        # Only other channels can show that one is bad all night.
        has_bad_channel = len(names) > 1 and rng.random() < _SHARE_WITH_A_BAD_CHANNEL
        corrupted = []
        for row, column in zip(rows, columns, strict=True):
            is_bad = has_bad_channel and row == rows[0]
            corrupted.append(simulator.channel(column, usual_levels[row], is_always_bad=is_bad))
        spectrograms, *labels = (torch.stack(field, 1) for field in zip(*corrupted, strict=True))
        montage = graph.montage[rows]
        present = torch.from_numpy(night.present[simulator.epochs][:, columns])
        measured = detector.measure(spectrograms, montage)
        examples.append(_Example(montage, is_foreign, present, *measured, *labels))
    return examples


def _live_channels(night: PreparedNight, channels: Sequence[str]) -> list[str]:
    """Return the names of those `channels` that the night has, and that are not always flat."""
    pairs = zip(night.channels, night.present.any(0), strict=True)
    return [name for name, is_live in pairs if is_live and name in channels]


def _live_rows(examples: Sequence[_Example], values: Iterable[Tensor]) -> Tensor:
    """Return [row, ...], with a row for each epoch and channel of `values` that is not flat.

    `values` has one tensor [epoch, channel, ...] for each of the detector's training examples.
    """
    pairs = zip(examples, values, strict=True)
    return torch.cat([tensor[example.present] for example, tensor in pairs])


def _fit_describer(detector: ArtefactDetector, examples: Sequence[_Example]) -> None:
    """Train the artefact detector's MLP to say if an epoch is unlike training EEG, or is noise."""
    for layer in detector.describer:
        if isinstance(layer, nn.Linear):
            layer.reset_parameters()
    inputs = _live_rows(examples, (example.inputs for example in examples))
    # Every epoch of a foreign device is novel, even if it is usable.
    novelties = (example.unusable.clamp_min(example.is_foreign) for example in examples)
    is_novel = _live_rows(examples, novelties)
    is_noise = _live_rows(examples, (example.is_noise for example in examples))
    is_usable = _live_rows(examples, (example.unusable < 0.5 for example in examples))
    targets = torch.stack([is_novel, is_noise.float()], 1)
    # An unusable epoch in which some EEG still shows gets no weight for the noise output.
    noise_weights = _WEIGHT_OF_NOISE * is_noise + is_usable
    weights = torch.stack([torch.ones_like(is_novel), noise_weights], 1)
    describer = detector.describer
    _fit_binary_classifier(describer.parameters(), describer, inputs, targets, weights)


def _fit_rules(detector: ArtefactDetector, examples: Sequence[_Example]) -> None:
    """Train the artefact detector's rules, one logistic regression for each kind of artefact.

    Their inputs, the evidence, are features such as an epoch's loudness relative to its night.
    """

    @torch.no_grad()
    def compute_evidence(example: _Example) -> Tensor:
        logits = detector.describer(example.inputs)
        shift = torch.rand(()) * torch.tensor(_FOREIGN_LOGIT_SHIFT)
        if example.is_foreign:
            logits += shift
        descriptions = torch.cat([example.measures, logits], -1)
        return detector.evidence(
            descriptions[None], example.present[None], example.montage, memory=_MEMORY_EPOCHS
        )[0][0]

    evidence = _live_rows(examples, map(compute_evidence, examples))
    unusable = _live_rows(examples, (example.unusable for example in examples))
    foreign_flags = (torch.full_like(example.unusable, example.is_foreign) for example in examples)
    is_foreign = _live_rows(examples, foreign_flags)
    fault_lengths = _live_rows(examples, (example.length for example in examples))
    # Each rule is a logistic regression of its own kind of fault against all that is usable.
    # Fitted together, they share the faults out differently with every seed.
    is_assigned = _assign_faults_to_rules(evidence, fault_lengths)
    fault_weights = unusable.unsqueeze(1) * is_assigned
    eeg_weights = (1 - unusable) * (1 + (_WEIGHT_OF_FOREIGN_EEG - 1) * is_foreign)
    weights = fault_weights + eeg_weights.unsqueeze(1)
    parameters = [detector.rule_weights, detector.rule_biases]
    targets = fault_weights / weights.clamp_min(1e-9)
    rate = 3 * _LEARNING_RATE
    _fit_binary_classifier(parameters, detector.rule_logits, evidence, targets, weights, rate)


def _assign_faults_to_rules(evidence: Tensor, artefact_epochs: Tensor) -> Tensor:
    """Return [sample, rule]: whether that rule of the detector should find the sample's artefact.

    A sample is an epoch of one channel. `evidence` has its features, `artefact_epochs` its
    duration.
    """
    by_name = dict(zip(EVIDENCE, evidence.T, strict=True))
    is_brief = artefact_epochs <= _MAX_BRIEF_EPOCHS
    is_long = ~is_brief & (artefact_epochs < EXAMPLE_EPOCHS)
    by_rule = {
        "long and loud": is_long & (by_name["locally loud"] > _MIN_LEVEL_CHANGE),
        "long and quiet": is_long & (by_name["locally loud"] < -_MIN_LEVEL_CHANGE),
        "brief and loud": is_brief & (by_name["loud"] > 0),
        "brief and quiet": is_brief & (by_name["loud"] < 0),
        "brief noise": (artefact_epochs < EXAMPLE_EPOCHS) & (by_name["noise"] > 0),
        "no EEG at all": (artefact_epochs == EXAMPLE_EPOCHS) & (by_name["local noise"] > -1),
        "outvoted": ~is_brief & (by_name["louder than others"] > _MIN_LEVEL_CHANGE),
    }
    return torch.stack([by_rule[name] for name in RULES], 1)


def _fit_binary_classifier(
    parameters: Iterable[nn.Parameter],
    classifier: Callable[[Tensor], Tensor],
    inputs: Tensor,
    targets: Tensor,
    weights: Tensor,
    rate: float = _LEARNING_RATE,
) -> None:
    """Minimise the weighted binary cross-entropy of the classifier's logits, with AdamW."""
    optimiser = torch.optim.AdamW(parameters, weight_decay=6e-4 / rate, fused=True)
    for step, rows in enumerate(torch.randint(len(inputs), (_STEPS, _BATCH_SIZE))):
        optimiser.param_groups[0]["lr"] = rate * min((step + 1) / 30, 1 - step / _STEPS)
        logits = classifier(inputs[rows])
        binary_cross_entropy_with_logits(logits, targets[rows], weights[rows]).backward()
        optimiser.step()
        optimiser.zero_grad()
