"""Bad signal: real artefacts, changes of gain, and a real dry-electrode headband.

Students train on the development subjects, and are scored on those held out. No training sees a
real artefact. An epoch without a stage counts as wrong, except among the artefacts themselves.

python benchmarks/bad_signal.py artefacts | false-alarms | recovery | latency
python benchmarks/bad_signal.py one-of-three | ablation
"""

import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import torch
from amplifiers import aside, dublin, nights_in, score, students
from common import ASIDE, DEVELOPMENT, SHARED, WORK, linked, process, show, subject_of, trained
from cyclopts import App
from disturbances import not_eeg
from sklearn.metrics import roc_auc_score
from teachers import by_subject, differences

from stgraph_kd.data.graph import ChannelGraph
from stgraph_kd.data.preprocessing import Spectrogram
from stgraph_kd.metrics import sleep_statistics
from stgraph_kd.metrics.calibration import reliability
from stgraph_kd.metrics.scores import Array
from stgraph_kd.models import load_network
from stgraph_kd.sleep import UNSCORED, USABLE_QUALITY, most_likely
from stgraph_kd.staging import Stager

sys.path.append(str(SHARED / "tools"))
from real_artefacts import add_artefacts

app = App()
HOUR = 120
# The detector was designed with every second person of the headband's data in view.
UNSEEN_PEOPLE = sorted((SHARED / "data/lode").glob("*.npz"))[1::2]


@cache
def headband() -> tuple[Array, Array, list[str]]:
    """Signals [clip, channel, sample], the marks [clip, channel], and the channels' names."""
    people = [np.load(path) for path in UNSEEN_PEOPLE]
    signals = np.concatenate([each["signals"] * each["scale_uv"] for each in people])
    marks = np.concatenate([each["bad"] for each in people])
    return signals.astype(np.float32), marks, people[0]["channels"].tolist()


def spoilt(signals: Array, where: Array, seed: int) -> Array:
    clips, marks, _ = headband()
    return add_artefacts(signals, where, clips[marks], np.random.default_rng(seed))


def two_hours(epochs: int, seed: int) -> Array:
    start = np.random.default_rng(seed).integers(epochs - 2 * HOUR)
    return (np.arange(epochs) >= start) & (np.arange(epochs) < start + 2 * HOUR)


def stagers(runs: list[Path]) -> list[Stager]:
    return [Stager(run, threads=1) for run in runs]


def both_kinds() -> dict[str, list[Stager]]:
    return {
        "default": stagers(students("default")),
        "causal": stagers(students("causal", "--causal")),
    }


def accuracy(pairs: list[tuple[Array, Array]]) -> float:
    """Of each night's probabilities and stages."""
    probabilities, stages = map(np.concatenate, zip(*pairs, strict=True))
    return 100 * float(np.mean((most_likely(probabilities) == stages)[stages != UNSCORED]))


def show_all(title: str, seeds: list[dict[str, float]]) -> None:
    for name in seeds[0]:
        show(f"{title}: {name}", [each[name] for each in seeds])


def _with_artefacts(stager: Stager) -> dict[str, float]:
    inside, outside, clean = [], [], []
    for seed, night in enumerate(nights_in(aside).values()):
        hit = two_hours(len(night.stages), seed)
        answer = stager.probabilities(spoilt(night.signals, hit[:, None], seed))
        inside.append((answer[hit], night.stages[hit]))
        outside.append((answer[~hit], night.stages[~hit]))
        clean.append((stager.probabilities(night.signals)[~hit], night.stages[~hit]))
    probabilities, stages = map(np.concatenate, zip(*inside, strict=True))
    staged = most_likely(probabilities)
    return {
        "% without a stage": 100 * np.mean(staged == UNSCORED),
        "% with a wrong stage": 100 * np.mean((staged != UNSCORED) & (staged != stages)),
        "confidence of the staged": probabilities.max(1)[staged != UNSCORED].mean(),
        "calibration error of the staged": reliability(probabilities, stages).error,
        "accuracy lost in the rest": accuracy(clean) - accuracy(outside),
    }


@app.command
def artefacts() -> None:
    """Two hours of real artefacts on the only channel."""
    for name, seeds in both_kinds().items():
        show_all(name, [_with_artefacts(stager) for stager in seeds])


def _false_alarms(stager: Stager) -> dict[str, float]:
    found = {}
    for name, folder in (("excerpts", aside), ("UCDDB", dublin)):
        nights = nights_in(folder).values()
        lost = [~stager.probabilities(n.signals).any(1)[n.stages != UNSCORED] for n in nights]
        found[f"% of {name}"] = 100 * np.concatenate(lost).mean()
    clips, marks, _ = headband()
    alone = clips.reshape(-1, 4, 1, 3000)
    quality = np.array([stager.run(clip).quality[:, 0] for clip in alone])
    return found | _against_marks(quality, marks.ravel())


def _against_marks(quality: Array, is_bad: Array) -> dict[str, float]:
    """Of [clip and channel, epoch]."""
    return {
        "% of the headband's good channels": 100 * np.mean(quality[~is_bad] < USABLE_QUALITY),
        "% of its bad channels": 100 * np.mean(quality[is_bad] < USABLE_QUALITY),
        "AUC": roc_auc_score(is_bad.repeat(quality.shape[1]), -quality.ravel()),
    }


@app.command
def false_alarms() -> None:
    """The epochs that get no stage, and the quality against the headband's marks."""
    for name, seeds in both_kinds().items():
        show_all(name, [_false_alarms(stager) for stager in seeds])
    show_all("all seven channels", [_on_seven_channels(run) for run in students("default")])


@torch.no_grad()
def _on_seven_channels(run: Path) -> dict[str, float]:
    """The exported student reads one channel, but its detector takes any."""
    clips, marks, names = headband()
    detector = load_network(run / "student.safetensors").detector
    montage = ChannelGraph(tuple(names)).montage
    epochs = torch.from_numpy(clips).unflatten(-1, (4, 3000)).transpose(1, 2).contiguous()
    descriptions = detector.describe(Spectrogram()(epochs), montage)
    quality = detector(descriptions, torch.ones(epochs.shape[:3], dtype=bool), montage).quality
    return _against_marks(quality.mT.flatten(0, 1).numpy(), marks.ravel())


def _gain_from_middle(gain: float) -> Callable[[Array], tuple[Array, int]]:
    def change(x: Array) -> tuple[Array, int]:
        middle = len(x) // 2
        return np.concatenate([x[:middle], gain * x[middle:]]), middle

    return change


def _quiet_start(epochs: int, *, is_eeg: bool) -> Callable[[Array], tuple[Array, int]]:
    def change(x: Array) -> tuple[Array, int]:
        noise = not_eeg(x[:epochs].size, 100)["pink noise"].reshape(x[:epochs].shape) / 15
        return np.concatenate([x[:epochs] / 10 if is_eeg else noise, x[epochs:]]), epochs

    return change


#: Each returns the changed night, and the epoch at which the change is over.
CHANGES = {
    **{f"gain times {gain:g}": _gain_from_middle(gain) for gain in (0.25, 0.5, 2, 4)},
    **{f"{n // 2} minutes at a tenth": _quiet_start(n, is_eeg=True) for n in (60, 120)},
    **{f"{n // 2} minutes not put on": _quiet_start(n, is_eeg=False) for n in (60, 120)},
}


def _recovery(stager: Stager) -> dict[str, float]:
    """A causal student is scored from an hour after the change, against one that starts there."""
    nights = list(nights_in(aside).values())
    lost = {}
    for name, change in CHANGES.items():
        changed, usual = [], []
        for night in nights:
            signals, over = change(night.signals)
            start = over if stager.card.causal else 0
            first = over + HOUR if stager.card.causal else 0 if "gain" in name else over
            stages = night.stages[first:]
            changed.append((stager.probabilities(signals)[first:], stages))
            usual.append((stager.probabilities(night.signals[start:])[first - start :], stages))
        lost[name] = accuracy(usual) - accuracy(changed)
    second, fresh = [], []
    for before, night in zip(np.roll(np.array(nights, object), 3), nights, strict=True):
        both = stager.probabilities(np.concatenate([before.signals, 2.5 * night.signals]))
        second.append((both[len(before.stages) + HOUR :], night.stages[HOUR:]))
        fresh.append((stager.probabilities(night.signals)[HOUR:], night.stages[HOUR:]))
    return lost | {"another's night at 2.5 times the gain": accuracy(fresh) - accuracy(second)}


@app.command
def recovery() -> None:
    """The points of accuracy that a change costs."""
    for name, seeds in both_kinds().items():
        show_all(name, [_recovery(stager) for stager in seeds])


def resynthesised(subjects: list[str]) -> Path:
    """Each subject's first night, as three channels of noise with its real band powers."""
    if not (folder := WORK / f"resynthesised-{len(subjects)}").exists():
        bands = sorted((SHARED / "data/sleep-edf-bands").glob("SC*.npz"), reverse=True)
        first = {subject_of(path): path for path in bands if subject_of(path) in subjects}
        source = linked(f"first-nights-{len(subjects)}", list(first.values()))
        process(sys.executable, SHARED / "tools/resynthesise.py", source, folder)
    return folder


def _one_bad(stager: Stager, column: int, how: str, *, all_night: bool) -> dict[Path, Array]:
    answers = {}
    for seed, (path, night) in enumerate(nights_in(resynthesised(ASIDE)).items()):
        where = np.zeros(night.signals.shape[:2], bool)
        where[:, column] = all_night or two_hours(len(where), seed)
        signals = night.signals * ~where[..., None]
        answers[path] = stager.probabilities(
            signals if how == "dead" else spoilt(night.signals, where, seed), night.channels
        )
    return answers


def _three_channels(name: str, *flags: object) -> list[Path]:
    return trained(f"three channels {name}", resynthesised(DEVELOPMENT[::2]), *flags)


@app.command
def one_of_three() -> None:
    """Resynthesised nights with one channel spoilt or dead, and the headband's seven."""
    nights = nights_in(resynthesised(ASIDE))
    for column, channel in enumerate(next(iter(nights.values())).channels):
        for how in ("dead", "spoilt"):
            seeds = [
                _one_bad(stager, column, how, all_night=True)
                for stager in stagers(_three_channels("default"))
            ]
            found = [accuracy([(each[p], n.stages) for p, n in nights.items()]) for each in seeds]
            show(f"accuracy with {channel} {how} all night", found)

    clips, marks, names = headband()
    flags = "--method", "scratch", "--channel-dropout", 0.5, "--passes", 2
    seeds = []
    for stager in stagers(_three_channels("any montage", *flags)):
        epochs = clips.reshape(len(clips), -1, 4, 3000).swapaxes(1, 2)
        quality = np.concatenate([stager.run(clip, names).quality.T for clip in epochs])
        seeds.append(_against_marks(quality, marks.ravel()))
    show_all("all seven channels", seeds)


@app.command
def ablation() -> None:
    """Macro-F1 with and without the spatial term, on clean and on spoilt resynthesised nights."""
    test = resynthesised(ASIDE)
    _three_channels("default")
    taught = "--teacher", WORK / "three-channels-default-SEED", "--freeze-teacher"
    arms = {
        "alone": ("--method", "scratch"),
        "without the spatial term": (*taught, "--beta", 0),
        "with it": (*taught, "--beta", 5),
    }
    results: dict[str, dict[str, Array]] = {"clean": {}, "spoilt": {}}
    for name, flags in arms.items():
        clean, spoiled = [], []
        for stager in stagers(_three_channels(name, *flags)):
            nights = nights_in(test).items()
            answers = {path: stager.probabilities(n.signals, n.channels) for path, n in nights}
            clean.append(by_subject(answers, test))
            each_channel = (_one_bad(stager, c, "spoilt", all_night=False) for c in range(3))
            spoiled.append(sum(by_subject(answers, test) for answers in each_channel))
        for kind, seeds in zip(results, (clean, spoiled), strict=True):
            show(f"{name}, {kind}", [score(each.sum(0)) for each in seeds])
            results[kind][name] = np.array(seeds)
    for kind, confusions in results.items():
        print(kind)
        differences(confusions, "without the spatial term")


@app.command
def latency() -> None:
    """REM latencies of up to 15 minutes that the scorer does not give, and how many are marked."""
    for stager in stagers(students("default")):
        false = marked = 0
        for path, night in nights_in(aside).items():
            staged = stager.stage(path)
            ours, true = (
                staged.statistics["rem_latency"],
                sleep_statistics(night.stages)["rem_latency"],
            )
            if ours is not None and ours <= 15 < true:
                false += 1
                marked += "rem_latency" in staged.fragile_statistics
        print(f"{false} of {len(nights_in(aside))} nights; {marked} of them rest on unsure epochs")


if __name__ == "__main__":
    app()
