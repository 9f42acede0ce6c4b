"""Functional connectivity between the channels of a trial, as the features of its edges."""

import math
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.transforms import BaseTransform

from stgraph_kd.data.trials import BANDS, check_signals
from stgraph_kd.errors import InputError, listing
from stgraph_kd.nn.pairs import lay_out, pair_places, to_dense_nodes

METHODS = ("corr", "coh", "plv", "wpli")
# A wavelet reaches five standard deviations to each side, as MNE's does.
_WAVELET_DEVIATIONS = 5
# This many values fit in the processor's cache.
_VALUES_AT_ONCE = 2**17
_TINY = 1e-30


class Connectivity(BaseTransform):
    r"""Measure how each edge's two signals are coupled, and store that as `edge_attr` [edge, band].

    Each trial is measured by itself, over its time, with Morlet wavelets at every hertz from a
    band's lower edge to its upper. With the cross spectrum :math:`S_{ij}(t)` at one frequency, and
    a bar for the mean over time, a band gets the mean of

    .. math:: \mathrm{coh} = |\bar S_{ij}| / \sqrt{\bar S_{ii} \bar S_{jj}}, \quad
        \mathrm{plv} = |\overline{S_{ij} / |S_{ij}|}|, \quad
        \mathrm{wpli} = |\mathrm{Im}\, \bar S_{ij}| / \overline{|\mathrm{Im}\, S_{ij}|}, \quad
        \mathrm{corr} = \mathrm{Re}\, \bar S_{ij} / \sqrt{\bar S_{ii} \bar S_{jj}}

    These are the values of mne-connectivity's `spectral_connectivity_time`, in which `corr` is the
    real part of `cohy`. As there, remove any large offset from the signals first. A flat channel
    gets zeros. Only `corr` can be negative, which `GCNConv` does not allow as a weight.

    The weighted phase lag index is from `"An improved index of phase-synchronization for
    electrophysiological data in the presence of volume-conduction, noise and sample-size bias"
    <https://doi.org/10.1016/j.neuroimage.2011.01.055>`_.

    Args:
        method: `"corr"`, `"coh"` (coherence), `"plv"` (phase-locking value) or `"wpli"`
            (weighted phase lag index).
        sfreq: The sampling rate of the graphs' `x`, in hertz.
        bands: The edges of each band in hertz. By default `corr` is Pearson's r of the unfiltered
            signals. The other methods use the bands 1-4, 4-8, 8-13, 13-20, 20-30 and 30-45 Hz,
            without any that reach above the Nyquist frequency.
        n_cycles: The number of cycles in a wavelet. A wavelet that would be longer than the trial
            gets fewer.

    >>> graph = Data(torch.randn(2, 240), torch.tensor([[0, 1], [1, 1]]))
    >>> Connectivity("plv", sfreq=80, bands=[(8, 13)])(graph).edge_attr.shape
    torch.Size([2, 1])
    """

    takes_batches = True

    def __init__(
        self,
        method: str,
        sfreq: float,
        bands: Sequence[tuple[float, float]] | None = None,
        n_cycles: float = 7.0,
    ) -> None:
        if method not in METHODS:
            raise InputError(f"There is no method {method!r}. Choose from {listing(METHODS)}.")
        if not (sfreq > 0 and n_cycles > 0):
            raise InputError("sfreq and n_cycles must be above zero.")
        if bands is None and method != "corr":
            bands = [band for band in BANDS if band[1] <= sfreq / 2]
        if bands is not None and not _are_valid_bands(bands, sfreq):
            raise InputError(
                f"bands must be a list of (low, high), above 0 and up to {sfreq / 2:g} Hz, "
                f"and not {bands}."
            )
        self.method = method
        self.sfreq = sfreq
        self.bands = bands
        self.n_cycles = n_cycles

    def forward(self, data: Data) -> Data:
        """Add the connectivity of each edge to a graph.

        Args:
            data: A graph or a `Batch` whose `x` holds signals [node, sample].

        Returns:
            The graph with `edge_attr` [edge, band]. Pearson's r counts as one band.
        """
        check_signals(data, self.sfreq)
        # In a sleep graph, edges join the channels of one epoch.
        layout = lay_out(data.x, data.get("epoch_index", data.batch))
        signals = to_dense_nodes(data.x, layout)
        step = max(1, _VALUES_AT_ONCE // signals[0].numel())
        places = pair_places(data.edge_index, layout)
        has_edge = signals.new_zeros(layout.graphs, layout.size, layout.size, dtype=torch.bool)
        has_edge.view(-1)[places] = True
        parts = zip(signals.split(step), has_edge.split(step), strict=True)
        measured = torch.cat([self._connectivity_by_band(*part) for part in parts])
        data.edge_attr = measured.flatten(0, 2)[places]
        if isinstance(data, Batch) and hasattr(data, "_slice_dict"):
            _register_edge_attr(data)
        return data

    def _connectivity_by_band(self, signals: Tensor, has_edge: Tensor) -> Tensor:
        """Return the connectivity [graph, N, N, band] of signals [graph, N, sample].

        It is valid at least for the pairs that `has_edge` [graph, N, N] marks.
        """
        is_live = signals.amax(-1, keepdim=True) > signals.amin(-1, keepdim=True)
        # No measure depends on a channel's amplitude, and with a peak of 1 nothing underflows.
        signals = is_live * signals / signals.abs().amax(-1, keepdim=True).clamp_min(_TINY)
        if self.bands is None:
            return _coherency(signals - signals.mean(-1, keepdim=True)).unsqueeze(-1)
        samples = signals.size(-1)
        spectra = torch.fft.fft(signals, _padded_length(samples))
        # wPLI's denominator is no matrix product, so it is computed for each pair that has an edge.
        pairs = (has_edge | has_edge.mT).triu(1).nonzero().T
        by_band = []
        for low, high in self.bands:
            responses = _wavelet_spectra(low, high, self.sfreq, self.n_cycles, samples).to(spectra)
            by_frequency = []
            for response in responses:
                filtered = torch.fft.ifft(spectra * response)[..., :samples]
                by_frequency.append(self._connectivity_at_frequency(filtered, pairs))
            by_band.append(torch.stack(by_frequency).mean(0))
        return torch.stack(by_band, -1)

    def _connectivity_at_frequency(self, signals: Tensor, pairs: Tensor) -> Tensor:
        """Return [graph, N, N] for the complex signals [graph, N, sample] of one frequency."""
        if self.method == "wpli":
            return _weighted_phase_lag_index(signals, pairs)
        if self.method == "plv":
            phases = signals.sgn()
            return (phases @ phases.mH).abs() / signals.size(-1)
        coherency = _coherency(signals)
        return coherency.real if self.method == "corr" else coherency.abs()

    def __repr__(self) -> str:
        return f"Connectivity({self.method!r}, sfreq={self.sfreq:g}, bands={self.bands})"


def _are_valid_bands(bands: Sequence[tuple[float, float]], sfreq: float) -> bool:
    edges = torch.tensor(bands)
    if edges.dim() != 2 or edges.size(1) != 2:
        return False
    low, high = edges.T
    return bool(((low > 0) & (low <= high) & (high <= sfreq / 2)).all())


def _padded_length(samples: int) -> int:
    """Return a fast FFT length that leaves room for half a wavelet after the samples."""
    min_length = 3 * samples / 2
    return min(factor * 2 ** math.ceil(math.log2(min_length / factor)) for factor in (2, 3, 5))


@lru_cache(maxsize=32)
def _wavelet_spectra(low: float, high: float, sfreq: float, cycles: float, samples: int) -> Tensor:
    """Return [frequency, padded length]: the spectrum of a Morlet wavelet at each hertz."""
    length = _padded_length(samples)
    seconds = torch.fft.fftfreq(length, sfreq / length, dtype=torch.float64)
    hertz = torch.arange(low, high + 1e-6, dtype=torch.float64).unsqueeze(1)
    longest = samples / sfreq / (2 * _WAVELET_DEVIATIONS)
    deviation = (cycles / (2 * math.pi * hertz)).clamp_max(longest)
    envelope = (-0.5 * (seconds / deviation) ** 2).exp()
    spectra = torch.fft.fft(torch.polar(envelope, 2 * math.pi * hertz * seconds))
    # In float32 the far tails would be denormal numbers, which are slow.
    return spectra.where(spectra.abs() > 1e-9, 0)


def _coherency(signals: Tensor) -> Tensor:
    """Return the normalised inner products [..., N, N] of real or complex [..., N, sample]."""
    products = signals @ signals.mH
    scale = products.diagonal(dim1=-2, dim2=-1).real.clamp_min(_TINY).rsqrt()
    return products * scale.unsqueeze(-1) * scale.unsqueeze(-2)


def _weighted_phase_lag_index(signals: Tensor, pairs: Tensor) -> Tensor:
    """Return the wPLI [graph, N, N] of complex signals [graph, N, sample].

    Only `pairs` [3, pair] are computed, each given as a graph and two channels. The rest is zero.
    """
    graphs, size, samples = signals.shape
    real = signals.real.flatten(0, 1).contiguous()
    imaginary = signals.imag.flatten(0, 1).contiguous()
    node_pairs = pairs[1:] + pairs[0] * size
    wpli = []
    for one, other in node_pairs.split(max(1, _VALUES_AT_ONCE // samples), 1):
        lags = imaginary.index_select(0, one).mul_(real.index_select(0, other))
        lags.addcmul_(real.index_select(0, one), imaginary.index_select(0, other), value=-1)
        net_lag = lags.sum(-1).abs()
        wpli.append(net_lag / lags.abs_().sum(-1).clamp_min(_TINY))
    upper = real.new_zeros(graphs, size, size).index_put_(tuple(pairs), torch.cat(wpli))
    return upper + upper.mT


def _register_edge_attr(batch: Batch) -> None:
    """Tell a batch how to slice its new `edge_attr`, so that `to_data_list` keeps it."""
    batch._slice_dict = batch._slice_dict | {"edge_attr": batch._slice_dict["edge_index"]}
    batch._inc_dict = batch._inc_dict | {"edge_attr": None}
