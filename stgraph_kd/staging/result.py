"""A staged night, and the forms that other tools take it in."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import groupby
from typing import TYPE_CHECKING

from stgraph_kd.io.hypnograms.formats import STAGING_COLUMNS, STAGING_MARK
from stgraph_kd.io.hypnograms.hypnogram import Stages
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
    #: Tells the signals that were staged from those of any other night.
    fingerprint: str = ""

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

    def as_csv(self) -> bytes:
        lines = [",".join(STAGING_COLUMNS) + (",time" if self.clock else "")]
        for epoch, (name, row) in enumerate(
            zip(self.names, self.probabilities.tolist(), strict=True)
        ):
            onset = epoch * EPOCH_SECONDS
            shares = ",,,," if name == "?" else ",".join([f"{share:.5f}" for share in row])
            time = f",{(self.clock + timedelta(seconds=onset)).isoformat()}" if self.clock else ""
            lines.append(f"{epoch},{onset},{name},{shares}{time}")
        return "".join(f"{line}\n" for line in lines).encode()

    def as_edf(self) -> bytes:
        """EDF+ annotations that start when the recording does, and say that a model made them."""
        import edfio

        # EDF has no years but these.
        clock = self.clock if self.clock and 1985 <= self.clock.year <= 2084 else None
        recording = edfio.Recording(startdate=clock and clock.date(), equipment_code=STAGING_MARK)
        annotations = [edfio.EdfAnnotation(*bout) for bout in self._bouts()]
        starttime = clock.time() if clock else None
        return edfio.Edf(
            [], recording=recording, starttime=starttime, annotations=annotations
        ).to_bytes()

    def as_png(self) -> bytes:
        """The hypnogram above the probabilities."""
        from stgraph_kd.drawing import as_png
        from stgraph_kd.drawing.nights import staged_night

        return as_png(staged_night(self.stages, self.probabilities))
