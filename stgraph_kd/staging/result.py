"""A staged night, and the forms that other tools take it in."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from stgraph_kd.io.hypnograms.authors import STAGING_COLUMNS, STAGING_MARK, checksum
from stgraph_kd.io.hypnograms.hypnogram import Stages
from stgraph_kd.io.recordings.recording import Samples
from stgraph_kd.metrics import sleep_statistics
from stgraph_kd.sleep import EPOCH_SECONDS, STAGE_NAMES, UNSCORED, stage_names
from stgraph_kd.staging.review import Stretch, fragile_latencies, stretches_to_review

if TYPE_CHECKING:
    import mne

# A sleep-onset REM period, as the ICSD defines it.
_EARLY_REM_MINUTES = 15


@dataclass(frozen=True)
class Staging:
    #: [epoch]: 0 to 4 for W, N1, N2, N3 and REM; -1 where no channel is usable. With four stages,
    #: 0 to 3 for W, light, deep and REM.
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
    #: [epoch, channel]: the chance that the channel is usable. It is left out under 0.5.
    quality: Samples = field(default_factory=lambda: np.empty((0, 0), np.float32))
    #: False if the student's confidence was not fitted to a scorer's labels.
    is_calibrated: bool = True

    @property
    def stage_names(self) -> tuple[str, ...]:
        """Of the columns of `probabilities`."""
        return stage_names(self.probabilities.shape[1])

    @property
    def names(self) -> list[str]:
        names = (*self.stage_names, STAGE_NAMES[UNSCORED])
        return [names[stage] for stage in self.stages.tolist()]

    @property
    def confidence(self) -> Samples:
        """[epoch]: the chance that a scorer would agree. NaN where the stage is -1."""
        return np.where(self.stages == UNSCORED, np.nan, self.probabilities.max(1))

    @property
    def review(self) -> list[Stretch]:
        """The stretches most worth a scorer's look, the worthiest first."""
        return stretches_to_review(self.confidence)

    @property
    def statistics(self) -> dict[str, float | None]:
        """With `confidence`: the percentage of its stages that a scorer is expected to share."""
        stages = self.stages[self.in_bed]
        staged = self.confidence[self.in_bed][stages != UNSCORED]
        confidence = 100 * float(staged.mean()) if len(staged) else None
        return sleep_statistics(stages, self.stage_names) | {"confidence": confidence}

    @property
    def fragile_statistics(self) -> dict[str, float | None]:
        """The latencies that rest on a few unsure epochs, each with its value without those."""
        return fragile_latencies(
            self.stages[self.in_bed], self.confidence[self.in_bed], self.stage_names
        )

    def doubts_on_statistics(self) -> list[str]:
        """An early REM latency is a marker of narcolepsy, and also a common error of stagers."""
        latency = self.statistics["rem_latency"]
        if latency is None or latency > _EARLY_REM_MINUTES:
            return []
        doubt = f"its REM latency of {latency:g} minutes is early, and a scorer should check it."
        if "rem_latency" in (fragile := self.fragile_statistics):
            later = fragile["rem_latency"]
            outcome = "there is no REM" if later is None else f"it is {later:g} minutes"
            doubt += f" It rests on a few unsure epochs, without which {outcome}."
        return [doubt]

    def _bouts(self) -> list[tuple[int, int, str]]:
        bouts = []
        onset = 0
        for name, run in groupby(self.names):
            duration = EPOCH_SECONDS * len(list(run))
            bouts.append((onset, duration, f"Sleep stage {name.replace('REM', 'R')}"))
            onset += duration
        return bouts

    def to_annotations(self) -> mne.Annotations:
        """For `raw.set_annotations`: onsets count from the first sample."""
        import mne

        return mne.Annotations(*zip(*self._bouts(), strict=True))

    def to_yasa(self) -> list[str]:
        """For `yasa.Hypnogram(labels, freq="30s")`. With four stages, give it `n_stages=4`."""
        return [{"W": "WAKE", "?": "UNS"}.get(name, name.upper()) for name in self.names]

    def as_csv(self) -> bytes:
        ranks = np.zeros(len(self.stages), int)
        for rank, stretch in enumerate(self.review, 1):
            ranks[stretch.start : stretch.stop] = rank
        header = [*STAGING_COLUMNS, *(f"p_{name}" for name in self.stage_names[1:])]
        lines = [",".join(header + ["time"] * bool(self.clock) + ["confidence", "review"])]
        rows = zip(self.names, self.probabilities.tolist(), ranks.tolist(), strict=True)
        for epoch, (name, row, rank) in enumerate(rows):
            onset = epoch * EPOCH_SECONDS
            *shares, sure = ["" if name == "?" else f"{share:.5f}" for share in (*row, max(row))]
            time = f",{(self.clock + timedelta(seconds=onset)).isoformat()}" if self.clock else ""
            lines.append(f"{epoch},{onset},{name},{','.join(shares)}{time},{sure},{rank or ''}")
        return "".join(f"{line}\n" for line in lines).encode()

    def as_edf(self) -> bytes:
        """EDF+ annotations that start when the recording does, and say that a model made them."""
        import edfio

        # EDF has no years but these.
        clock = self.clock if self.clock and 1985 <= self.clock.year <= 2084 else None
        equipment = f"{STAGING_MARK}-{checksum(self.stages)}"
        recording = edfio.Recording(startdate=clock and clock.date(), equipment_code=equipment)
        annotations = [edfio.EdfAnnotation(*bout) for bout in self._bouts()]
        for rank, (start, stop, _) in enumerate(self.review, 1):
            times = EPOCH_SECONDS * start, EPOCH_SECONDS * (stop - start)
            annotations.append(edfio.EdfAnnotation(*times, f"Review {rank}"))
        starttime = clock.time() if clock else None
        return edfio.Edf(
            [], recording=recording, starttime=starttime, annotations=annotations
        ).to_bytes()

    def as_png(self) -> bytes:
        """The hypnogram, with the stretches to review, above the probabilities and quality."""
        from stgraph_kd.drawing import as_png
        from stgraph_kd.drawing.nights import staged_night

        review = [each[:2] for each in self.review]
        quality = dict(zip(self.channels, self.quality.T, strict=False))
        return as_png(staged_night(self.stages, self.probabilities, review, quality))
