"""`inspect`: what is in a cohort, and what training would make of it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stgraph_kd.config import Reading
from stgraph_kd.config.parsing import make_settings
from stgraph_kd.errors import InputError, printable
from stgraph_kd.io.cohorts.cohort import CohortNight, open_cohort
from stgraph_kd.io.cohorts.discovery import Data
from stgraph_kd.report.tables import as_text
from stgraph_kd.sleep import EPOCH_SECONDS, STAGE_NAMES, UNSCORED


@dataclass(frozen=True)
class Inspection:
    #: For each usable night: its name, subject, channels, rates, hours and stage counts.
    nights: list[dict[str, Any]]
    doubts: list[str]
    #: Why each of the other nights cannot be used.
    faults: list[str]
    #: What training would use.
    summary: list[str]

    def __str__(self) -> str:
        parts = (
            [as_text([list(self.nights[0]), *(list(n.values()) for n in self.nights)], left=2)]
            if self.nights
            else []
        )
        for title, lines in (
            ("Doubts", self.doubts),
            ("Unusable", self.faults),
            ("Training would use", self.summary),
        ):
            if lines:
                parts.append("\n  ".join([f"{title}:", *lines]))
        return "\n\n".join(parts)


def inspect(data: Data, **options: Any) -> Inspection:
    """Read every night of a cohort. The options are those of `stgraph_kd.config.Reading`."""
    reading = make_settings(Reading, options)
    found = open_cohort(data, reading)
    try:
        found.choose_channels(reading.channels)
    except InputError as error:
        return Inspection([], found.doubts, [*found.faults, str(error)], [])

    def describe(entry: CohortNight) -> dict[str, Any]:
        opened = entry.opened
        picks = opened.pick(found.channels[entry.source.cohort])
        opened.read(picks)
        rates = sorted(
            {opened.montage.rates[i] for p in picks for i, _ in p.terms}
            if opened.montage.rates
            else ()
        )
        counts = np.bincount(opened.stages % len(STAGE_NAMES), minlength=len(STAGE_NAMES))
        return {
            "night": printable(entry.source.recording.name),
            "subject": entry.source.subject,
            "channels": f"{len(picks)} of {len(opened.montage.labels)}",
            "Hz": "/".join(f"{rate:.6g}" for rate in rates) or "features",
            "hours": f"{len(opened.stages) * EPOCH_SECONDS / 3600:.1f}",
            **dict(zip(STAGE_NAMES, counts.tolist(), strict=True)),
        }

    nights = found.each(describe, "reading")
    summary = []
    for cohort, channels in found.channels.items():
        if not (entries := [entry for entry in found.nights if entry.source.cohort == cohort]):
            continue
        layouts = ", ".join(sorted({entry.source.layout for entry in entries}))
        scored = sum(int((entry.stages != UNSCORED).sum()) for entry in entries)
        minutes = {entry.wake_minutes for entry in entries} - {None}
        summary += [
            f"{cohort} ({layouts}): {len(entries)} nights of "
            f"{len({e.source.subject for e in entries})} subjects, {scored:,} scored epochs",
            f"  channels: {', '.join(channels)}",
            "  wake: "
            f"{f'trimmed to {minutes.pop():g} minutes around sleep' if minutes else 'not trimmed'}",
        ]
    if summary and found.faults:
        summary.append("It would stop for the unusable nights, unless given --skip-bad.")
    return Inspection(nights, found.doubts, found.faults, summary)
