"""Builds a network's `ModelCard`, which describes its input and its training data."""

from collections.abc import Mapping, Sequence

import numpy as np

from stgraph_kd.data.preprocessing import EPOCH_SAMPLES
from stgraph_kd.io.channel_statistics import ChannelStatistics
from stgraph_kd.models import Network
from stgraph_kd.sleep import SFREQ
from stgraph_kd.staging.card import ModelCard

_USUAL_MICROVOLTS = 100.0


def make_card(
    network: Network,
    requests: Mapping[str, str],
    nights: Sequence[Mapping[str, ChannelStatistics]],
    *,
    any_montage: bool,
) -> ModelCard:
    """Return a network's card, from each channel's request and each training night's statistics."""
    spec = network.spec
    reads_features = spec.front == "features"
    mean, deviation = network.scaler.statistics(network.channel_graph.montage.to(network.device))
    amplitudes = []
    levels = []
    for name in spec.channels:
        live = [night[name] for night in nights if name in night and not night[name].is_dead]
        amplitude = np.median([statistics.amplitude for statistics in live] or [_USUAL_MICROVOLTS])
        amplitudes.append([float(amplitude)])
        spectra = [statistics.levels for statistics in live if statistics.levels]
        levels.append(np.median(spectra, 0).round(2).tolist() if spectra else [])
    return ModelCard(
        model=spec.model,
        channels=list(spec.channels),
        requests=[requests.get(name, name) for name in spec.channels],
        sfreq=None if reads_features else SFREQ,
        size=spec.features if reads_features else EPOCH_SAMPLES,
        causal=spec.causal,
        masks_channels=not network.FIXED_MONTAGE,
        any_montage=any_montage and not network.FIXED_MONTAGE,
        typical=mean.tolist() if reads_features else amplitudes,
        deviation=deviation.tolist() if reads_features else [],
        check=[],
        relative=spec.relative,
        levels=[] if reads_features else levels,
        parameters=network.parameter_count,
        needs_all_channels=spec.needs_all_channels,
        calibrated=spec.temperature != 1,
    )
