"""`Staging`, the stages of one night, and its conversions to CSV, EDF+, MNE and YASA."""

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
    """The stages of one night, as `Stager.stage` returns them."""

    #: The stage codes [epoch], 0 to 4 for W, N1, N2, N3 and REM, or with four stages 0 to 3 for W,
    #: light, deep and REM. An epoch that cannot be staged has -1.
    stages: Stages
    #: The probabilities [epoch, stage]. They are all zero where the stage is -1.
    probabilities: Samples
    #: The names of the channels that the night was staged from.
    channels: tuple[str, ...]
    #: The date and time at which the recording starts, if it is known.
    clock: datetime | None
    #: The epochs from lights off to lights on.
    in_bed: slice
    #: Warnings about the night, such as an amplitude unlike the training data's.
    doubts: tuple[str, ...] = ()
    #: A hash of samples from every epoch, which tells this night from any other.
    fingerprint: str = ""
    #: The probability [epoch, channel] that a channel is usable. Below 0.5, it is left out.
    quality: Samples = field(default_factory=lambda: np.empty((0, 0), np.float32))
    #: False if the student's confidence was not fitted to a scorer's labels.
    is_calibrated: bool = True

    @property
    def stage_names(self) -> tuple[str, ...]:
        """The names of the columns of `probabilities`."""
        return stage_names(self.probabilities.shape[1])

    @property
    def names(self) -> list[str]:
        """The name of each epoch's stage, which is `"?"` for an epoch that cannot be staged."""
        names = (*self.stage_names, STAGE_NAMES[UNSCORED])
        return [names[stage] for stage in self.stages.tolist()]

    @property
    def confidence(self) -> Samples:
        """The probability [epoch] that a scorer would give the same stage, or NaN for no stage."""
        return np.where(self.stages == UNSCORED, np.nan, self.probabilities.max(1))

    @property
    def review(self) -> list[Stretch]:
        """The stretches that a scorer should review, those with the most expected errors first.

        Each has `start`, `stop` and `expected_errors`. There are at most ten for every eight hours.
        """
        return stretches_to_review(self.confidence)

    @property
    def statistics(self) -> dict[str, float | None]:
        """The `metrics.sleep_statistics` from lights off to lights on.

        The further key `confidence` is the mean confidence of those epochs, in percent.
        """
        stages = self.stages[self.in_bed]
        staged = self.confidence[self.in_bed][stages != UNSCORED]
        confidence = 100 * float(staged.mean()) if len(staged) else None
        return sleep_statistics(stages, self.stage_names) | {"confidence": confidence}

    @property
    def fragile_statistics(self) -> dict[str, float | None]:
        """The latencies that depend on a few uncertain epochs, each with its value without them.

        A bout is uncertain if a scorer is expected to agree with fewer than three of its epochs. A
        latency is listed if leaving out such bouts moves it by more than ten minutes or removes it.
        """
        return fragile_latencies(
            self.stages[self.in_bed], self.confidence[self.in_bed], self.stage_names
        )

    def doubts_on_statistics(self) -> list[str]:
        """Return a warning if the REM latency is 15 minutes or less, and otherwise an empty list.

        So early a REM period is a marker of narcolepsy, but also a common error of stagers.
        """
        latency = self.statistics["rem_latency"]
        if latency is None or latency > _EARLY_REM_MINUTES:
            return []
        doubt = f"its REM latency of {latency:g} minutes is early, and a scorer should check it."
        fragile = self.fragile_statistics
        if "rem_latency" in fragile:
            later = fragile["rem_latency"]
            outcome = "there is no REM" if later is None else f"it is {later:g} minutes"
            doubt += f" It rests on a few unsure epochs, without which {outcome}."
        return [doubt]

    def _bouts(self) -> list[tuple[int, int, str]]:
        """Return the onset and duration in seconds, and the EDF+ text, of each bout of a stage."""
        bouts = []
        onset = 0
        for name, run in groupby(self.names):
            duration = EPOCH_SECONDS * len(list(run))
            bouts.append((onset, duration, f"Sleep stage {name.replace('REM', 'R')}"))
            onset += duration
        return bouts

    def to_annotations(self) -> mne.Annotations:
        """Convert the stages for `raw.set_annotations`.

        Returns:
            An annotation such as "Sleep stage N2" for each bout. Onsets count from the first
            sample.
        """
        import mne

        return mne.Annotations(*zip(*self._bouts(), strict=True))

    def to_yasa(self) -> list[str]:
        """Convert the stages for `yasa.Hypnogram(labels, freq="30s")`.

        Returns:
            YASA's label for each epoch. With four stages, give YASA `n_stages=4` too.
        """
        return [{"W": "WAKE", "?": "UNS"}.get(name, name.upper()) for name in self.names]

    def as_csv(self) -> bytes:
        """Return the content of the CSV file that `stage` writes, which has a row for each epoch.

        The columns are `epoch`, `onset` in seconds, `stage`, each stage's probability, `time` if
        the start is known, `confidence`, and the rank of the epoch's stretch in `review`.
        """
        ranks = np.zeros(len(self.stages), int)
        for rank, stretch in enumerate(self.review, 1):
            ranks[stretch.start : stretch.stop] = rank
        header = [*STAGING_COLUMNS, *(f"p_{name}" for name in self.stage_names[1:])]
        if self.clock:
            header.append("time")
        lines = [",".join([*header, "confidence", "review"])]
        rows = zip(self.names, self.probabilities.tolist(), ranks.tolist(), strict=True)
        for epoch, (name, row, rank) in enumerate(rows):
            onset = epoch * EPOCH_SECONDS
            # The confidence follows the probabilities, and all are empty for an unscored epoch.
            *cells, confidence = ["" if name == "?" else f"{p:.5f}" for p in (*row, max(row))]
            time = f",{(self.clock + timedelta(seconds=onset)).isoformat()}" if self.clock else ""
            lines.append(
                f"{epoch},{onset},{name},{','.join(cells)}{time},{confidence},{rank or ''}"
            )
        return "".join(f"{line}\n" for line in lines).encode()

    def as_edf(self) -> bytes:
        """Return the content of an EDF+ file with the stages and review stretches as annotations.

        It starts when the recording does. Its equipment code marks the stages as a model's.
        """
        import edfio

        # EDF can store only these years.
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
        """Return a PNG of the hypnogram and review stretches, the probabilities and the quality."""
        from stgraph_kd.drawing import as_png
        from stgraph_kd.drawing.nights import staged_night

        review = [(stretch.start, stretch.stop) for stretch in self.review]
        quality = dict(zip(self.channels, self.quality.T, strict=False))
        return as_png(staged_night(self.stages, self.probabilities, review, quality))
