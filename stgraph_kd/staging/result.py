"""A staged night, and the forms that other tools take it in."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stgraph_kd.files import replacing, write_file
from stgraph_kd.io.hypnograms.formats import STAGING_COLUMNS
from stgraph_kd.io.hypnograms.hypnogram import Stages
from stgraph_kd.io.recordings.formats import PathOrName
from stgraph_kd.io.recordings.recording import Samples
from stgraph_kd.metrics import sleep_statistics
from stgraph_kd.sleep import EPOCH_SECONDS, STAGE_NAMES

if TYPE_CHECKING:
    import mne


@dataclass(frozen=True)
class Staging:
    #: [epoch]: 0 to 4 for W, N1, N2, N3 and REM; -1 in gaps and where every channel is flat.
    stages: Stages
    #: [epoch, stage]; all zero where the stage is -1.
    probabilities: Samples
    channels: tuple[str, ...]
    clock: datetime | None
    #: The epochs from lights off to lights on.
    in_bed: slice
    doubts: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        return [STAGE_NAMES[stage] for stage in self.stages.tolist()]

    @property
    def statistics(self) -> dict[str, float | None]:
        return sleep_statistics(self.stages[self.in_bed])

    def _bouts(self) -> list[tuple[int, int, str]]:
        bouts = []
        onset = 0
        for name, run in groupby(self.names):
            duration = EPOCH_SECONDS * len(list(run))
            bouts.append((onset, duration, f"Sleep stage {name.replace('REM', 'R')}"))
            onset += duration
        return bouts

    def to_annotations(self) -> "mne.Annotations":
        """For `raw.set_annotations`: onsets count from the first sample."""
        import mne

        return mne.Annotations(*zip(*self._bouts(), strict=True))

    def to_yasa(self) -> list[str]:
        """For `yasa.Hypnogram(labels, freq="30s")`."""
        return [{"W": "WAKE", "?": "UNS"}.get(name, name) for name in self.names]

    def to_csv(self, path: PathOrName) -> None:
        lines = [",".join(STAGING_COLUMNS) + (",time" if self.clock else "")]
        for epoch, (name, row) in enumerate(
            zip(self.names, self.probabilities.tolist(), strict=True)
        ):
            onset = epoch * EPOCH_SECONDS
            shares = ",,,," if name == "?" else ",".join([f"{share:.5f}" for share in row])
            time = f",{(self.clock + timedelta(seconds=onset)).isoformat()}" if self.clock else ""
            lines.append(f"{epoch},{onset},{name},{shares}{time}")
        write_file(Path(path), "\n".join(lines) + "\n", durable=False)

    def to_edf(self, path: PathOrName) -> None:
        """EDF+ annotations that start when the recording does."""
        import edfio

        start: dict[str, Any] = {}
        # EDF has no years but these.
        if self.clock and 1985 <= self.clock.year <= 2084:
            start = {
                "recording": edfio.Recording(startdate=self.clock.date()),
                "starttime": self.clock.time(),
            }
        annotations = [edfio.EdfAnnotation(*bout) for bout in self._bouts()]
        write_file(Path(path), edfio.Edf([], annotations=annotations, **start).to_bytes())

    def to_picture(self, path: PathOrName) -> None:
        """A PNG of the hypnogram above the probabilities."""
        from stgraph_kd.drawing.nights import staged_night

        with replacing(Path(path)) as file:
            staged_night(self.stages, self.probabilities).savefig(file, format="png", dpi=130)
