"""A graph network that classifies trials of raw signals, for any montage."""

import math

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from stgraph_kd.data.trials import check_signals
from stgraph_kd.distill import Output
from stgraph_kd.errors import InputError
from stgraph_kd.nn import AdaptiveAdjacency, MeasuredEdges, PositionPooling
from stgraph_kd.nn.adjacency import normalize_dense

# Fixed weights on the absolute values of the `MeasuredEdges` features. They make a channel prefer
# itself and then near channels, and avoid one that is far louder or quieter than the others.
_PRIOR = (0.0, -2.0, 3.0, -3.0, 0.0, 0.0, 0.0, 0.0, 0.0)
# To shut a bad channel out, scores must differ by more than a short training would move them.
_LEARNED_SCORE_GAIN = 3.0

_INITIAL_HERTZ = (6.0, 30.0)
_INITIAL_DEVIATION_SECONDS = 0.08
_WAVELET_SECONDS = 0.4
_STRIDE_SECONDS = 0.1
_POWER_BINS = 3
_POWER_GAIN = 0.5


class _BandPower(nn.Module):
    """The log power of learned rhythms, each a Gabor wavelet on a complex mix of the sources.

    A complex mix can delay one source against another, so it also sees their phase coupling. The
    wavelets are set in hertz and seconds, so that no weight depends on the sampling rate.
    """

    seconds: Tensor
    first_hertz: Tensor

    def __init__(self, sources: int, bands: int, sfreq: float) -> None:
        super().__init__()
        self.stride = max(1, round(_STRIDE_SECONDS * sfreq))
        half_length = round(_WAVELET_SECONDS * sfreq / 2)
        ends = [math.log10(min(hertz, 0.4 * sfreq)) for hertz in _INITIAL_HERTZ]
        self.register_buffer(
            "seconds", torch.arange(-half_length, half_length + 1) / sfreq, persistent=False
        )
        self.register_buffer("first_hertz", torch.logspace(ends[0], ends[1], bands)[:, None, None])
        self.log_frequency = nn.Parameter(torch.empty(bands, 1, 1))
        self.log_duration = nn.Parameter(torch.empty(bands, 1, 1))
        self.real = nn.Parameter(torch.empty(bands, sources, 1))
        self.imaginary = nn.Parameter(torch.empty(bands, sources, 1))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.log_frequency)
        nn.init.zeros_(self.log_duration)
        nn.init.normal_(self.real, std=self.real.size(1) ** -0.5)
        nn.init.normal_(self.imaginary, std=0.1 * self.real.size(1) ** -0.5)

    def forward(self, sources: Tensor) -> Tensor:
        """Return the log power [trial, band, bin] of [trial, source, sample], minus its mean."""
        deviation = _INITIAL_DEVIATION_SECONDS * self.log_duration.exp()
        envelope = (-0.5 * (self.seconds / deviation).square()).exp()
        envelope = envelope / envelope.sum(-1, keepdim=True)
        phase = 2 * math.pi * self.first_hertz * self.log_frequency.exp() * self.seconds
        cosine = envelope * phase.cos()
        cosine = cosine - cosine.mean(-1, keepdim=True)
        sine = envelope * phase.sin()
        real = self.real * cosine - self.imaginary * sine
        imaginary = self.real * sine + self.imaginary * cosine
        parts = nn.functional.conv1d(sources, torch.cat([real, imaginary]), stride=self.stride)
        power = (parts * parts).unflatten(1, (2, len(self.real))).sum(1)
        log_power = (_average_in_bins(power, _POWER_BINS) + 1e-6).log()
        return log_power - log_power.mean((1, 2), keepdim=True)


class SignalGCN(nn.Module):
    """Classify trials of raw signals, as `epochs_to_graphs(features="signals")` gives them.

    `MeasuredEdges` measures how the channels relate, and `AdaptiveAdjacency` turns that into edge
    weights. Each channel is replaced by the weighted sum of its neighbours and itself, so a bad
    channel is rebuilt from the others. `PositionPooling` filters the result into sources. Half of
    the sources give their slow waveforms, as of evoked responses. The others give the log power of
    learned rhythms in three stretches of time. Each rhythm is a Gabor wavelet on a complex mix of
    the sources, so it also sees phase coupling. A linear layer classifies both.

    No weight depends on the montage, and a batch may mix montages. Each trial is scaled by itself,
    so the signals' unit and offset do not matter, and a class that differs only in overall
    amplitude cannot be seen. Time is counted in shares of a trial, so keep to one length of trial.

    Args:
        out_channels: The number of classes.
        sfreq: The signals' sampling rate in hertz.
        hidden_channels: The number of sources of each kind. For two classes, 12 gives 1,922
            parameters and 6 gives 986.
        num_bands: The number of rhythms, whose frequencies start between 6 and 30 Hz.
        num_bins: The number of points in time at which the waveforms are read.
        dropout: The probability that training drops a feature. With the same probability it drops
            all of a trial's waveforms, so that the rhythms, which take longer to learn, are not
            neglected.

    Example:
        >>> edge_index = torch.ones(3, 3).nonzero().T
        >>> graph = Data(torch.randn(3, 240), edge_index, pos=torch.eye(3))
        >>> SignalGCN(out_channels=2, sfreq=80).eval()(graph).logits.shape
        torch.Size([1, 2])
    """

    prior: Tensor

    def __init__(
        self,
        out_channels: int,
        sfreq: float,
        hidden_channels: int = 12,
        *,
        num_bands: int = 16,
        num_bins: int = 20,
        dropout: float = 0.25,
    ) -> None:
        super().__init__()
        if min(out_channels, hidden_channels, num_bands, num_bins) < 1 or not sfreq > 0:
            raise InputError("sfreq and all sizes of a SignalGCN must be above zero.")
        self.sfreq = sfreq
        self.num_bins = num_bins
        self.dropout = dropout
        self.register_buffer("prior", torch.tensor(_PRIOR))
        self.edges = MeasuredEdges()
        self.adjacency = AdaptiveAdjacency(0, edge_dim=self.edges.edge_dim)
        self.pooling = PositionPooling(2 * hidden_channels, 2 * hidden_channels)
        self.waveform_norm = nn.BatchNorm1d(hidden_channels)
        self.band_power = _BandPower(hidden_channels, num_bands, sfreq)
        self.power_norm = nn.BatchNorm1d(num_bands)
        self.head = nn.Linear(hidden_channels * num_bins + num_bands * _POWER_BINS, out_channels)

    def reset_parameters(self) -> None:
        """Reset all learnable parameters."""
        for layer in self.children():
            layer.reset_parameters()  # type: ignore[operator]

    def forward(self, batch: Data) -> Output:
        """Classify a trial, or a batch of trials.

        Args:
            batch: Graphs with the signals `x` [node, sample], `edge_index` and `pos` [node, 3].

        Returns:
            An `Output` with `logits` [trial, class], the features `epochs` [trial, width], the
            edges' `scores` [edge], and as `nodes` each channel's weight in each source.
        """
        self._check_batch(batch)
        x = batch.x
        scores = self.score_edges(x, batch.edge_index, batch.pos, batch.batch)
        weights = self.adjacency.normalize(scores, batch.edge_index, x.size(0))
        filters = self.pooling.filters(batch.pos, batch.batch, batch.edge_index, weights)
        features = self._source_features(self.pooling.pool(x, filters, batch.batch))
        return Output(self._classify(features), features, filters, scores)

    def score_edges(
        self, x: Tensor, edge_index: Tensor, pos: Tensor, batch: Tensor | None
    ) -> Tensor:
        """Score each edge from the signals of its channels, before the softmax.

        Args:
            x: Signals [node, sample].
            edge_index: The edges [2, edge], from source to target.
            pos: Electrode positions [node, 3], in head radii.
            batch: [node], each node's trial. None means one trial.

        Returns:
            Scores [edge].
        """
        edge_attr = self.edges(x, edge_index, pos, batch)
        return self._add_prior(self.adjacency.scores(x, edge_index, edge_attr), edge_attr)

    def dense(self, x: Tensor, pos: Tensor, edge_mask: Tensor) -> Tensor:
        """Classify trials of one montage that are given as dense tensors.

        Args:
            x: Signals [trial, N, sample].
            pos: Electrode positions [N, 3], in head radii.
            edge_mask: [N, N], true at [i, j] for an edge from j to i.

        Returns:
            Logits [trial, class].
        """
        edge_attr = self.edges.dense(x, pos, None, edge_mask)
        scores = self._add_prior(self.adjacency.dense_scores(x, edge_attr), edge_attr)
        sources = self.pooling.dense(x, pos, normalize_dense(scores, None, edge_mask))
        return self._classify(self._source_features(sources))

    def _add_prior(self, learned: Tensor, edge_attr: Tensor) -> Tensor:
        """Return the amplified `learned` edge scores plus a fixed weighted sum of `|edge_attr|`."""
        return _LEARNED_SCORE_GAIN * learned + edge_attr.abs() @ self.prior

    def _source_features(self, sources: Tensor) -> Tensor:
        """Return the waveforms and band powers [trial, feature] of [trial, source, sample]."""
        slow, rhythmic = sources.chunk(2, 1)
        waveforms = _standardise_trials(_average_in_bins(slow, self.num_bins))
        waveforms = self.waveform_norm(waveforms).tanh()
        if self.training:
            trial_mask = torch.rand_like(waveforms[:, :1, :1]) >= self.dropout
            waveforms = waveforms * trial_mask
        log_power = self.band_power(_standardise_trials(rhythmic))
        power = _POWER_GAIN * self.power_norm(log_power)
        return torch.cat([waveforms.flatten(1), power.flatten(1)], 1)

    def _classify(self, features: Tensor) -> Tensor:
        return self.head(nn.functional.dropout(features, self.dropout, self.training))

    def _check_batch(self, batch: Data) -> None:
        """Raise an `InputError` unless the graphs have edges, positions and long enough signals."""
        check_signals(batch, self.sfreq)
        if batch.edge_index is None or batch.pos is None or not batch.pos.any():
            raise InputError(
                "SignalGCN tells channels apart by their positions, and needs graphs with pos and "
                "edge_index. Give the epochs a montage."
            )
        min_samples = max(
            len(self.band_power.seconds) + _POWER_BINS * self.band_power.stride, self.num_bins
        )
        if batch.x.size(1) < min_samples:
            raise InputError(
                f"SignalGCN needs trials of {min_samples} samples, not {batch.x.size(1)}."
            )


def _standardise_trials(sources: Tensor) -> Tensor:
    """Centre each source of [trial, source, time], and give each trial unit variance.

    Amplitudes differ severalfold between subjects. One scale for a whole trial removes that, and
    keeps the sources' sizes relative to each other.
    """
    sources = sources - sources.mean(-1, keepdim=True)
    return sources * ((sources * sources).mean((1, 2), keepdim=True) + 1e-20).rsqrt()


def _average_in_bins(values: Tensor, bins: int) -> Tensor:
    """Reduce [..., time] to [..., bins], by means under triangular windows that overlap by half."""
    steps = values.size(-1)
    times = (torch.arange(steps, device=values.device) + 0.5) * bins / steps - 0.5
    offsets = times.clamp(0, bins - 1).unsqueeze(1) - torch.arange(bins, device=values.device)
    weights = (1 - offsets.abs()).clamp_min(0)
    return values @ (weights / weights.sum(0)).to(values.dtype)
