"""Train the students that come with the package, and put them into `stgraph_kd/pretrained/`.

Each is trained twice. The first run holds people out, who calibrate and test it on their real
excerpts. The second has everybody's data, and gives the weights. `packaged_scores.py` then scores
both beside YASA, and docs/pretrained.md has those figures.

python benchmarks/packaged_students.py [sleep-edf] [sleep-edf-live]
"""

import shutil
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import tomli_w
from common import ASIDE, SUBJECTS, WORK, subjects_in, waveforms
from packaged_nights import WAVELETS, build_nights

import stgraph_kd
from stgraph_kd import pretrained
from stgraph_kd.exporting.onnx_file import to_onnx
from stgraph_kd.io import find_nights
from stgraph_kd.io.cohorts.signature import Signature
from stgraph_kd.models import load_network, save_network
from stgraph_kd.runs import Run, load_history, open_run, save_history
from stgraph_kd.staging import Stager

OPTIONS = {"trust_labels": True, "method": "scratch", "sequence": 64}
ABOUT = (
    "{name} learned from 74 mostly healthy people of Sleep-EDF Expanded (Kemp et al. 2000; "
    "PhysioNet; ODC-By), and from real waveforms of only 15. In another laboratory's patients it "
    "missed much of N3, and it is unreliable on clips of a few minutes. It is a starting point for "
    "research, and no medical device. docs/pretrained.md has its scores, and says how to train a "
    "student for your own device."
)

excerpts = waveforms("sleep-edf-excerpts")
with_waveforms = subjects_in(excerpts)
telemetry = subjects_in(WAVELETS / "telemetry")


def manifest(name: str, built: list[Path], parts: dict[str, str]) -> Path:
    """List the built nights and the real excerpts. A subject without a part trains."""
    nights = [(path, "") for path in built]
    nights += [(night.recording, night.hypnogram) for night in find_nights(excerpts)]
    rows = [f"{path},{labels},{parts.get(path.name[:5], 'train')}" for path, labels in nights]
    path = WORK / f"{name}.csv"
    path.write_text("\n".join(["recording,hypnogram,split", *rows]))
    return path


def with_people_held_out() -> Path:
    validation = [subject for subject in with_waveforms if subject not in ASIDE][1::5]
    trained = [subject for subject in SUBJECTS if subject not in (*ASIDE, *validation)]
    donors = [subject for subject in with_waveforms if subject in trained]
    built = build_nights(WORK / "packaged-nights-held-out", trained, telemetry, donors)
    parts = {f"SC4{subject}": "validation" for subject in validation}
    return manifest("packaged-held-out", built, parts | {f"SC4{each}": "test" for each in ASIDE})


def with_everybody() -> Path:
    """A run must hold somebody out, so two people of the telemetry study are."""
    built = build_nights(WORK / "packaged-nights", SUBJECTS, telemetry, with_waveforms)
    parts = {f"ST7{telemetry[0]}": "validation", f"ST7{telemetry[1]}": "test"}
    return manifest("packaged", built, parts)


def train(name: str, data: Path) -> Run:
    out = WORK / f"{data.stem}-{name}"
    stgraph_kd.train(data, out, causal=name.endswith("-live"), report=False, **OPTIONS)
    return open_run(out)


def package(name: str, held_out: Run, final: Run) -> None:
    """Store the final weights with the first run's calibration and scores, as a refit does."""
    shutil.rmtree(pretrained.FOLDER / name, ignore_errors=True)
    run = Run(pretrained.FOLDER / name)
    student = load_network(final.file("student.safetensors"))
    student.spec = load_network(held_out.file("student.safetensors")).spec
    save_network(student, run.path / "student.safetensors")
    card = replace(Stager(final.path).card, any_eeg=True, about=ABOUT.format(name=name))
    card = replace(card, failures=held_out.results["failures"], calibrated=True)
    (run.path / "student.onnx").write_bytes(to_onnx(student, card))

    # Nobody has a copy of a built night, so each person's name is all that is kept of those.
    history = load_history(final)
    real = {path.name for path in excerpts.iterdir()}
    names = {night.known_as: night for night in history.identities}.values()
    identities = [night for night in history.identities if night.path.name in real]
    identities += [replace(night, content="", signature=Signature("", ())) for night in names]
    parts = dict.fromkeys(history.parts, "train")
    save_history(run, replace(history, identities=identities, parts=parts))

    kept = "format", "command", "failures", "student", "method", "model", "channels"
    kept += "unseen_stages", "milliseconds_per_epoch", "preprocessing"
    run.write_json("results.json", {key: held_out.results[key] for key in kept})
    run.write_json(
        "run.json", {"id": final.record["id"], "format": final.record["format"], "work": {}}
    )
    (run.path / "config.toml").write_text(tomli_w.dumps({"data": [], **OPTIONS}))
    size = sum(path.stat().st_size for path in run.path.iterdir())
    print(f"{name}: {student.parameter_count:,} parameters, {size / 1000:.0f} kB")


if __name__ == "__main__":
    warnings.simplefilter("ignore", stgraph_kd.InputWarning)
    for student_name in sys.argv[1:] or pretrained.PACKAGED_STUDENTS:
        first = train(student_name, with_people_held_out())
        package(student_name, first, train(student_name, with_everybody()))
