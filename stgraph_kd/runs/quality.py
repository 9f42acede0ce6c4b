"""`quality.npz`: each channel's signal quality in the test nights with the most artefacts."""

from collections.abc import Iterable, Sequence

from stgraph_kd.metrics.scores import Array
from stgraph_kd.runs.folder import Run
from stgraph_kd.sleep import USABLE_QUALITY

_FILE = "quality.npz"
_NIGHTS_KEPT = 3


def save_quality(run: Run, nights: Iterable[tuple[str, Sequence[str], Array]]) -> None:
    """Save the worst of the nights, each given as (name, channels, quality [epoch, channel])."""
    worst = sorted(nights, key=lambda night: (night[2] >= USABLE_QUALITY).mean())[:_NIGHTS_KEPT]
    arrays: dict[str, object] = {"nights": [name for name, _, _ in worst]}
    for number, (_, channels, quality) in enumerate(worst):
        arrays |= {f"channels_{number}": channels, f"quality_{number}": quality}
    run.write_arrays(_FILE, arrays)


def load_quality(run: Run) -> dict[str, dict[str, Array]]:
    """Return the quality [epoch] by night and channel, or {} if the run has stored none."""
    if not (run.path / _FILE).exists():
        return {}
    arrays = run.read_arrays(_FILE)
    return {
        name: dict(zip(arrays[f"channels_{n}"].tolist(), arrays[f"quality_{n}"].T, strict=True))
        for n, name in enumerate(arrays["nights"].tolist())
    }
