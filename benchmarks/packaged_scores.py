"""The packaged students beside YASA, on real data that neither was trained on.

Every stager gets the same file, with the one channel that the packaged students pick. An epoch
without a stage counts as wrong. Designs were chosen with `--design`, which uses every second
person of the three other data sets. Without it, the scores are those of the remaining people.

python benchmarks/packaged_scores.py [MODEL ...] [--design | --everyone]
"""

import sys
from collections.abc import Callable
from pathlib import Path

import cyclopts
import edfio
import numpy as np
from amplifiers import aside, confusion, dublin, nights_in, score
from common import SHARED, WORK, process

from stgraph_kd.io import read_night
from stgraph_kd.io.channel_choice import eeg_by_preference
from stgraph_kd.io.montage import Montage
from stgraph_kd.metrics.scores import Array
from stgraph_kd.pretrained import PACKAGED_STUDENTS
from stgraph_kd.sleep import N2, N3, REM, SFREQ, STAGES, UNSCORED, W
from stgraph_kd.staging import Stager

#: A recording's stages. Each person has a list of recordings.
Recordings = dict[Path, Array]


def one_channel_file(name: str, signals: Array, channels: list[str]) -> Path:
    """Write the preferred channel of signals [channel, sample]."""
    path = WORK / "one-channel" / f"{name}.edf"
    if not path.exists():
        montage = Montage(name, tuple(channels), (SFREQ,) * len(channels), ("",) * len(channels))
        (pick,) = montage.pick(eeg_by_preference(montage)[:1])
        ((index, _),) = pick.terms
        signal = edfio.EdfSignal(signals[index], SFREQ, label=pick.name, physical_dimension="uV")
        path.parent.mkdir(parents=True, exist_ok=True)
        edfio.Edf([signal]).write(path)
    return path


def waking_people() -> list[Recordings]:
    people = []
    for path in sorted((SHARED / "data/eegmat").glob("*.npz")):
        person = np.load(path)
        signals = np.hstack(person["signals"] * person["scale_uv"])
        file = one_channel_file(path.stem, signals, person["channels"].tolist())
        people.append({file: np.full(len(person["signals"]), W)})
    return people


def headband_wearers() -> list[Recordings]:
    """Only a clip's last epoch has a stage. Channels that its authors marked bad are left out."""
    people = []
    for path in sorted((SHARED / "data/lode").glob("*.npz")):
        person = np.load(path)
        clips = zip(person["signals"], person["bad"], person["last_stage"], strict=True)
        recordings = {}
        for number, (signals, is_bad, stage) in enumerate(clips):
            if not is_bad.all() and stage in STAGES:
                channels = person["channels"][~is_bad].tolist()
                microvolts = signals[~is_bad] * person["scale_uv"]
                file = one_channel_file(f"{path.stem}-{number}", microvolts, channels)
                recordings[file] = np.array([UNSCORED] * 3 + [STAGES.index(stage)])
        people.append(recordings)
    return people


def whole_nights(folder: Path) -> list[Recordings]:
    return [{path: night.stages} for path, night in nights_in(folder).items()]


def by_yasa(files: list[Path]) -> Callable[[Path], Array]:
    tables = WORK / "yasa-beside-packaged"
    if not tables.exists():
        process(sys.executable, Path(__file__).with_name("with_stagers.py"), "yasa", tables, *files)
    return lambda path: np.loadtxt(tables / f"{path.stem}.csv", delimiter=",", skiprows=1)


def by_student(model: str) -> Callable[[Path], Array]:
    stager = Stager(model, threads=1)
    return lambda path: stager.probabilities(read_night(path).signals)


def main(*models: str, design: bool = False, everyone: bool = False) -> None:
    sets = whole_nights(aside), whole_nights(dublin), waking_people(), headband_wearers()
    files = [path for people in sets for person in people for path in person]
    stagers = {"YASA": by_yasa(files)}
    stagers |= {model: by_student(model) for model in models or PACKAGED_STUDENTS}
    some = slice(None) if everyone else slice(0 if design else 1, None, 2)
    for name, stage in stagers.items():

        def confusions(people: list[Recordings], stage: Callable[[Path], Array] = stage) -> Array:
            return sum(confusion(y, stage(path)) for each in people for path, y in each.items())

        patients, waking, headband = (recalls(confusions(people[some])) for people in sets[1:])
        # The packaged weights have been trained on all of the excerpts.
        is_held_out = not design and name not in PACKAGED_STUDENTS
        excerpts = f"excerpts {score(confusions(sets[0])):.1f}; " if is_held_out else ""
        print(
            f"{name}: {excerpts}UCDDB W {patients[W]:.1f}, N3 {patients[N3]:.1f}, mean "
            f"{patients[[W, N3]].mean():.1f}; eegmat W {waking[W]:.1f}; headband N2 "
            f"{headband[N2]:.1f}, REM {headband[REM]:.1f}",
            flush=True,
        )


def recalls(confusions: Array) -> Array:
    return 100 * confusions.diagonal() / confusions.sum(1).clip(1)


if __name__ == "__main__":
    cyclopts.run(main)
