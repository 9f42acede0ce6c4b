"""A cohort as a PyG dataset of sequences."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch_geometric.data import Batch, Dataset

from stgraph_kd.config import ReadingSettings
from stgraph_kd.config.parsing import make_settings
from stgraph_kd.data.builder import GraphBuilder
from stgraph_kd.data.graph import ChannelGraph, SleepGraph
from stgraph_kd.data.prepare import PreparedNight, prepare
from stgraph_kd.data.preprocessing import Preprocessing, make_preprocessing
from stgraph_kd.data.splits import split_subjects
from stgraph_kd.data.windows import Window, consecutive_windows
from stgraph_kd.errors import InputError
from stgraph_kd.io import Night
from stgraph_kd.io.cohorts.opening import open_cohort
from stgraph_kd.io.recordings.formats import DataPaths
from stgraph_kd.sleep import SFREQ, STAGES

Transform = Callable[[SleepGraph], SleepGraph]


class SleepDataset(Dataset):
    """A PyG dataset of a cohort's nights, cut into sequences that are each a `SleepGraph`.

    The nights are preprocessed once, into a cache from which the graphs are read on demand. PyG's
    `DataLoader` takes this dataset, and `SleepLoader` yields the same batches faster.

    Args:
        data: The folders, manifests or recordings of the cohort.
        length: The number of epochs in a sequence. A night's last sequence may be shorter.
        preprocessing: What a node holds. `"spectrogram"` is the log power [16, band] of the epoch
            and then of its 15 frames, `"entropy"` is the differential entropy in nine bands, and
            `"signals"` is 3,000 samples in microvolts. The default is `"spectrogram"`, except that
            feature nights keep their features.
        transform: A PyG transform that is applied to each graph whenever it is read.
        **options: The fields of `stgraph_kd.config.ReadingSettings`, such as `channels`.
    """

    def __init__(
        self,
        data: DataPaths,
        length: int = 256,
        *,
        preprocessing: str | None = None,
        transform: Transform | None = None,
        **options: Any,
    ) -> None:
        if length < 1:
            raise InputError(f"length must be at least 1, not {length}.")
        reading = make_settings(ReadingSettings, options)
        cohort = open_cohort(data, reading)
        if not cohort.nights:
            cohort.report_problems()
        cohort.choose_channels(reading.channels)
        name = preprocessing or ("features" if cohort.features else "spectrogram")
        if (name == "features") != bool(cohort.features):
            contents = "features" if cohort.features else "signals"
            raise InputError(f"These nights hold {contents}. Leave preprocessing={name!r} out.")
        nights = prepare(cohort, [make_preprocessing(name)])
        builder = GraphBuilder(name, ChannelGraph(cohort.all_channels))
        self._initialise(nights, builder, length, transform)

    @classmethod
    def from_nights(
        cls,
        nights: Sequence[PreparedNight],
        builder: GraphBuilder,
        length: int,
        transform: Transform | None = None,
    ) -> SleepDataset:
        """Make a dataset of nights that are already in the cache.

        Args:
            nights: The nights, from `stgraph_kd.data.prepare.prepare`.
            builder: The preprocessing and the channel graph to use.
            length: The number of epochs in a sequence.
            transform: A PyG transform that is applied to each graph whenever it is read.

        Returns:
            A dataset that has every epoch of the nights once.
        """
        dataset = cls.__new__(cls)
        dataset._initialise(nights, builder, length, transform)
        return dataset

    def _initialise(
        self,
        nights: Sequence[PreparedNight],
        builder: GraphBuilder,
        length: int,
        transform: Transform | None,
    ) -> None:
        """Set up the PyG dataset and cut the nights into windows, for both constructors."""
        super().__init__(transform=transform)
        self.builder = builder
        self._windows = consecutive_windows(nights, length)

    @property
    def channels(self) -> tuple[str, ...]:
        """The names of the channels, in the order of each epoch's nodes."""
        return self.builder.channels

    @property
    def windows(self) -> list[Window]:
        """The night and the range of epochs that each graph covers."""
        return [self._windows[index] for index in self.indices()]

    @property
    def subjects(self) -> list[str]:
        """The name of each graph's subject."""
        return [window.night.subject for window in self.windows]

    @property
    def num_classes(self) -> int:
        """The number of sleep stages, which is five."""
        return len(STAGES)

    def len(self) -> int:
        """Return the number of sequences before any indexing. `len(dataset)` counts a subset."""
        return len(self._windows)

    def get(self, idx: int) -> SleepGraph:
        """Read one sequence without the transform, which `dataset[idx]` applies.

        Args:
            idx: The sequence's index in the whole dataset, before any indexing.

        Returns:
            The graph of that sequence.
        """
        return self.builder.graph(self._windows[idx])

    def collate(self, windows: Sequence[Window]) -> Batch:
        """Read windows of the nights as one batch, with the transform applied to each graph.

        Args:
            windows: The night and the range of epochs of each graph, at any offset.

        Returns:
            A `Batch` with one `SleepGraph` for each window.
        """
        if self.transform is None:
            return self.builder.batch(windows)
        return Batch.from_data_list([self.transform(self.builder.graph(w)) for w in windows])

    def split(
        self, test_share: float = 0.15, validation_share: float = 0.15, seed: int = 0
    ) -> tuple[SleepDataset, SleepDataset, SleepDataset]:
        """Split the dataset by subject, as `stgraph_kd.train` does.

        Each part gets at least one subject, and a manifest's column `split` is respected.

        Args:
            test_share: The share of the subjects to hold out for the test.
            validation_share: The share of the subjects to hold out for validation.
            seed: The seed of the random split.

        Returns:
            The training, validation and test sets.
        """
        sources = [window.night.source for window in self.windows]
        cohorts = {source.subject: source.cohort for source in sources}
        (split,) = split_subjects(
            cohorts,
            seed=seed,
            test_share=test_share,
            validation_share=validation_share,
            listed={source.subject: source.part for source in sources if source.part},
        )

        def subset(subjects: tuple[str, ...]) -> SleepDataset:
            return self[[i for i, subject in enumerate(self.subjects) if subject in subjects]]

        return subset(split.train), subset(split.validation), subset(split.test)


def night_graphs(night: Night, length: int, front: Preprocessing | None = None) -> list[SleepGraph]:
    """Cut one night into sequences, and return their graphs.

    Flat channels are marked as absent, but the artefact detector is not run. So a trained network
    may give a few stages that differ from those of `stgraph_kd.stage`.

    Args:
        night: A night at 100 Hz or a feature night, from `stgraph_kd.io.read_night`.
        length: The number of epochs in a sequence. The last may be shorter. Give `stgcn` the whole
            night, because it estimates the background spectrum from each sequence.
        front: A network's preprocessing, such as `student.front`. By default the nodes hold the
            night's signals or features unchanged.

    Returns:
        A `SleepGraph` for each sequence in order, in which all channels of an epoch are joined.
    """
    if night.sfreq not in (None, SFREQ):
        raise InputError(f"Read the night at {SFREQ:g} Hz, and not at {night.sfreq:g}.")
    front = front or make_preprocessing("signals" if night.sfreq else "features")
    values = torch.from_numpy(night.signals)
    features = front(values).split(length)
    stages = torch.from_numpy(night.stages).split(length)
    masks = front.present(values).split(length)
    return [
        SleepGraph.from_epochs(x, night.channels, y, present)
        for x, y, present in zip(features, stages, masks, strict=True)
    ]
