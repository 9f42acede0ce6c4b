"""Real waveforms: other amplifiers, signals that are not EEG, and another laboratory.

Students train on the development subjects of the five-second excerpts, and are scored on those
aside. An epoch that a stager leaves unscored counts as wrong, unless it is flat.

python benchmarks/amplifiers.py tolerance | nights | artefacts | stagers | dead-channel
"""

import warnings
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import edfio
import numpy as np
from common import (
    ASIDE,
    DEVELOPMENT,
    PEERS,
    SHARED,
    WORK,
    nights_of,
    process,
    show,
    trained,
    waveforms,
)
from cyclopts import App
from disturbances import AMPLIFIERS, not_eeg

from stgraph_kd import InputWarning
from stgraph_kd.io import Night, find_nights, read_night
from stgraph_kd.io.recordings.signals import epoch_peak_to_peak
from stgraph_kd.metrics import confusion_matrix, macro_f1
from stgraph_kd.metrics.calibration import reliability
from stgraph_kd.metrics.scores import Array
from stgraph_kd.runs import open_run
from stgraph_kd.sleep import FLAT_MICROVOLTS, N3, STAGES, UNSCORED, W, most_likely
from stgraph_kd.staging import Stager

app = App()
warnings.simplefilter("ignore", InputWarning)
HALF_AN_HOUR = 60
development = waveforms("sleep-edf-excerpts", DEVELOPMENT)
aside = waveforms("sleep-edf-excerpts", ASIDE)
dublin = waveforms("ucddb-epochs")


@cache
def nights_in(folder: Path) -> dict[Path, Night]:
    nights = {n.recording: read_night(n.recording, n.hypnogram) for n in find_nights(folder)}
    for night in nights.values():
        if night.sfreq:
            night.stages[epoch_peak_to_peak(night.signals[:, 0]) < FLAT_MICROVOLTS] = UNSCORED
    return nights


def confusion(stages: Array, probabilities: Array) -> Array:
    """With a sixth class for the epochs that were left unscored."""
    shared = min(len(stages), len(probabilities))  # GSSC drops the last epoch.
    return confusion_matrix(stages[:shared], most_likely(probabilities[:shared]) % 6, 6)


def score(confusions: Array) -> float:
    f1 = 2 * confusions.diagonal() / (confusions.sum(0) + confusions.sum(1)).clip(1)
    return 100 * float(f1[: len(STAGES)].mean())


def students(name: str, *flags: object) -> list[Path]:
    return trained(f"excerpts {name}", development, "--refit", *flags)


def as_edf(path: Path, samples: Array, rate: int) -> Path:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        signal = edfio.EdfSignal(samples, rate, label="EEG Fpz-Cz", physical_dimension="uV")
        edfio.Edf([signal]).write(path)
    return path


def through(amplifier: str) -> Iterator[tuple[Path, Night]]:
    folder = WORK / "amplifiers" / str(list(AMPLIFIERS).index(amplifier))
    for path, night in nights_in(aside).items():
        copy = folder / path.name
        if not copy.exists():
            as_edf(copy, *AMPLIFIERS[amplifier](night.signals.ravel().astype(float)))
        yield copy, night


@app.command
def tolerance() -> None:
    """Macro-F1 at home, what each amplifier adds to it, and the nights that are doubted."""
    arms = {
        "default": students("default"),
        "causal, after half an hour": students("causal", "--causal"),
    }
    for name, runs in arms.items():
        first = HALF_AN_HOUR if "causal" in name else 0
        print(name)
        stagers = [Stager(run, threads=1) for run in runs]
        at_home = None
        for amplifier in AMPLIFIERS:
            staged = [[(n.stages, s.stage(p)) for p, n in through(amplifier)] for s in stagers]
            confusions = [
                sum(confusion(y[first:], each.probabilities[first:]) for y, each in seed)
                for seed in staged
            ]
            scores = np.array([score(each) for each in confusions])
            doubted = np.mean([bool(each.doubts) for seed in staged for _, each in seed])
            title = f"  {amplifier} ({doubted:.0%} of nights doubted)"
            show(title, scores if at_home is None else scores - at_home, 1)
            if at_home is None:
                at_home = scores
                show("  calibration error", [_calibration_error(seed) for seed in staged], 3)


def _calibration_error(staged: list) -> float:
    probabilities = np.concatenate([each.probabilities[: len(y)] for y, each in staged])
    return reliability(probabilities, np.concatenate([y for y, _ in staged])).error


@app.command
def nights() -> None:
    """What more wake, or less of the night, changes. In percent."""
    for name, runs in (
        ("default", students("default")),
        ("causal", students("causal", "--causal")),
    ):
        found = np.array([_more_and_less(Stager(run, threads=1)) for run in runs])
        titles = (
            "stages changed by 2 h of wake at each end",
            *(f"accuracy lost on the first {minutes} minutes, given alone" for minutes in (90, 25)),
        )
        for title, values in zip(titles, found.T, strict=True):
            show(f"{name}: {title}", 100 * values, 1)


def _more_and_less(stager: Stager) -> Array:
    changed = []
    lost: dict[int, list[Array]] = {180: [], 50: []}
    for night in nights_in(aside).values():
        x = night.signals
        whole = most_likely(stager.probabilities(x))
        asleep = np.flatnonzero(night.stages > W)
        # The night's own wake before and after sleep, repeated in order.
        wake = x[np.resize(np.r_[: asleep[0], asleep[-1] + 1 : len(x)], 240)]
        padded = most_likely(stager.probabilities(np.concatenate([wake, x, wake])))
        changed.append(padded[240:-240] != whole)
        for epochs, losses in lost.items():
            stages = night.stages[:epochs]
            alone = most_likely(stager.probabilities(x[:epochs]))
            losses.append((whole[:epochs] == stages).astype(int) - (alone == stages))
    return np.array([np.concatenate(each).mean() for each in (changed, *lost.values())])


@app.command
def artefacts() -> None:
    """The percentage of epochs that are `?`. Two of every ten epochs of a night are replaced."""
    stagers = [Stager(run, threads=1) for run in students("default")]
    for name, folder in (("excerpts", aside), ("UCDDB", dublin)):
        real = nights_in(folder).values()
        unscored = [
            [most_likely(s.probabilities(n.signals))[n.stages >= 0] < 0 for n in real]
            for s in stagers
        ]
        show(f"real, {name}", [100 * np.concatenate(each).mean() for each in unscored])

    night = next(iter(nights_in(aside).values())).signals[:600, 0].astype(float)
    is_replaced = np.arange(len(night)) % 10 < 2
    for rate in (100, 256):
        for number, (name, samples) in enumerate(not_eeg(len(night) * 30 * rate, rate).items()):
            own = _resampled(night, rate)
            own[is_replaced] = samples.reshape(own.shape)[is_replaced]
            path = as_edf(WORK / "artefacts" / f"{rate}-{number}.edf", own.ravel(), rate)
            found = [100 * np.mean(s.stage(path).stages[is_replaced] < 0) for s in stagers]
            show(f"{name}, at {rate} Hz", found, 1)


def _resampled(epochs: Array, rate: int) -> Array:
    import soxr

    return soxr.resample(epochs.ravel(), 100, rate).reshape(len(epochs), -1)


def outside(stager: str, folder: Path, python: Path = PEERS) -> dict[Path, Array]:
    """A peer's probabilities for each night, which it computes once."""
    tables = WORK / f"{stager}-{folder.name}"
    if stager == "gssc" and folder != dublin:
        tables = SHARED / "data/sleep-edf-excerpts-gssc"
    if not tables.exists():
        script = Path(__file__).with_name("with_stagers.py")
        process(python, script, stager, tables, *nights_in(folder))
    return {
        path: np.loadtxt(tables / f"{path.stem}.csv", delimiter=",", skiprows=1)
        for path in nights_in(folder)
    }


def at_home_and_abroad(
    title: str, answers: list[tuple[dict[Path, Array], dict[Path, Array]]]
) -> None:
    def total(folder: Path, found: dict[Path, Array]) -> Array:
        return sum(confusion(night.stages, found[p]) for p, night in nights_in(folder).items())

    show(f"{title}: macro-F1 at home", [score(total(aside, home)) for home, _ in answers], 1)
    abroad = np.array([total(dublin, found) for _, found in answers])
    recalls = 100 * abroad[:, [W, N3], [W, N3]] / abroad[:, [W, N3]].sum(-1)
    wake, deep = recalls.mean(0)
    show(f"  UCDDB: mean recall of W ({wake:.1f}) and N3 ({deep:.1f})", recalls.mean(1), 1)


def _answers(run: Path) -> tuple[dict[Path, Array], dict[Path, Array]]:
    stager = Stager(run, threads=1)
    home, abroad = (
        {path: stager.probabilities(night.signals) for path, night in nights_in(folder).items()}
        for folder in (aside, dublin)
    )
    return home, abroad


@app.command
def stagers(*names: str, gssc_python: Path = WORK / "gssc/bin/python") -> None:
    """Our encoders and models beside YASA and GSSC, at home and in the other laboratory.

    Args:
        names: Some of the rows. By default, all.
        gssc_python: That of an environment with `pip install gssc`, which is under the AGPL.
    """
    rows = {
        "default": (),
        "absolute": ("--encoder", "absolute"),
        "cnn": ("--encoder", "cnn"),
        **{
            name: ("--model", name) for name in ("graphsleepnet", "cnn-rnn", "bstt", "tinysleepnet")
        },
    }
    for name in names or ("yasa", "gssc", *rows):
        if name not in rows:
            python = gssc_python if name == "gssc" else PEERS
            at_home_and_abroad(
                name, [(outside(name, aside, python), outside(name, dublin, python))]
            )
            continue
        runs = trained(f"excerpts alone {name}", development, "--method", "scratch", *rows[name])
        parameters = open_run(runs[0]).results["student"]["parameters"]
        at_home_and_abroad(f"{name} alone, {parameters:,} parameters", list(map(_answers, runs)))
    if not names or "default" in names:
        at_home_and_abroad("default, taught and refitted", list(map(_answers, students("default"))))


@app.command
def dead_channel() -> None:
    """On band powers: a student with one channel dead, and one trained without that channel."""
    data = nights_of("development", DEVELOPMENT)
    real = nights_in(nights_of("aside", ASIDE)).values()
    channels = next(iter(real)).channels

    def scores(runs: list[Path], dead: str = "") -> list[float]:
        found = []
        for stager in map(Stager, runs):
            columns = [channels.index(name) for name in stager.card.channels]
            alive = np.array([[name != dead] for name in stager.card.channels])
            answers = [stager.probabilities(night.signals[:, columns] * alive) for night in real]
            stages = np.concatenate([night.stages for night in real])
            predicted = most_likely(np.concatenate(answers))
            found.append(100 * float(macro_f1(confusion_matrix(stages, predicted))))
        return found

    runs = trained("bands default", data, "--refit")
    show("all alive", scores(runs))
    # The students without a channel are not refitted either.
    runs = [run / "before_refit/student.onnx" for run in runs]
    show("before the refit, all alive", scores(runs))
    for dead in channels:
        others = [name for name in channels if name != dead]
        flags = "--teacher", WORK / "bands-default-SEED", "--student-channels", *others
        show(f"{dead} dead", scores(runs, dead))
        without = trained(f"bands without {dead}", data, *flags, "--freeze-teacher")
        show(f"trained without {dead}", scores(without))


if __name__ == "__main__":
    app()
