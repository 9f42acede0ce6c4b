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
    """A cohort's nights, cut into `SleepGraph`s. Their values are read from the cache on demand.

    Args:
        data: Folders or manifests.
        length: Epochs in a sequence. A night's last one may be shorter.
        preprocessing: What a node holds: `"spectrogram"` [16, band], `"entropy"` [band], or
            `"signals"` [sample] in microvolts. By default the first, and a feature night's
            features as they are.
        transform: Applied to each graph as it is taken out.
        **options: Those of `stgraph_kd.config.ReadingSettings`, such as `channels`.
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
            held = "features" if cohort.features else "signals"
            raise InputError(f"These nights hold {held}. Leave preprocessing={name!r} out.")
        nights = prepare(cohort, [make_preprocessing(name)])
        self._hold(nights, GraphBuilder(name, ChannelGraph(cohort.all_channels)), length, transform)

    @classmethod
    def from_nights(
        cls,
        nights: Sequence[PreparedNight],
        builder: GraphBuilder,
        length: int,
        transform: Transform | None = None,
    ) -> SleepDataset:
        dataset = cls.__new__(cls)
        dataset._hold(nights, builder, length, transform)
        return dataset

    def _hold(
        self,
        nights: Sequence[PreparedNight],
        builder: GraphBuilder,
        length: int,
        transform: Transform | None,
    ) -> None:
        super().__init__(transform=transform)
        self.builder = builder
        self._windows = consecutive_windows(nights, length)

    @property
    def channels(self) -> tuple[str, ...]:
        return self.builder.channels

    @property
    def windows(self) -> list[Window]:
        """Each graph's night and epochs."""
        return [self._windows[index] for index in self.indices()]

    @property
    def subjects(self) -> list[str]:
        """Each graph's subject."""
        return [window.night.subject for window in self.windows]

    @property
    def num_classes(self) -> int:
        return len(STAGES)

    def len(self) -> int:
        return len(self._windows)

    def get(self, idx: int) -> SleepGraph:
        return self.builder.graph(self._windows[idx])

    def collate(self, windows: Sequence[Window]) -> Batch:
        """The transformed graphs of any windows of these nights, as one batch."""
        if self.transform is None:
            return self.builder.batch(windows)
        return Batch.from_data_list([self.transform(self.builder.graph(w)) for w in windows])

    def split(
        self, test_share: float = 0.15, validation_share: float = 0.15, seed: int = 0
    ) -> tuple[SleepDataset, SleepDataset, SleepDataset]:
        """Training, validation and test sets of different people, as `train` draws them.

        Args:
            test_share: The share of the subjects for the test.
            validation_share: The share for validation.
            seed: Another seed gives another split.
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

        def part(people: tuple[str, ...]) -> SleepDataset:
            return self[[i for i, subject in enumerate(self.subjects) if subject in people]]

        return part(split.train), part(split.validation), part(split.test)


def night_graphs(night: Night, length: int, front: Preprocessing | None = None) -> list[SleepGraph]:
    """Cut one night into sequences.

    Args:
        night: From `stgraph_kd.io.read_night`.
        length: Epochs in a sequence. The last may be shorter.
        front: A network's preprocessing. By default, nodes hold the night's own values.
    """
    if night.sfreq not in (None, SFREQ):
        raise InputError(f"Read the night at {SFREQ:g} Hz, and not at {night.sfreq:g}.")
    front = front or make_preprocessing("signals" if night.sfreq else "features")
    values = torch.from_numpy(night.signals)
    parts = front(values), torch.from_numpy(night.stages), front.present(values)
    return [
        SleepGraph.from_epochs(x, night.channels, y, present)
        for x, y, present in zip(*(part.split(length) for part in parts), strict=True)
    ]
