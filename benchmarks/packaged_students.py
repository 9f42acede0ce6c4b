"""Train the students that come with the package, and put them into `stgraph_kd/pretrained/`.

Each is trained twice. The first run holds people out, who calibrate and test it on their real
excerpts. It is left as `NAME-held-out.onnx` in the benchmarks' folder. The second has everybody's
data, and gives the weights. `packaged_scores.py` scores both beside YASA.

python benchmarks/packaged_students.py [sleep-edf] [sleep-edf-live]
"""

import shutil
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import tomli_w
import torch
from common import ASIDE, SUBJECTS, WORK, subject_of, subjects_in, waveforms
from packaged_nights import WAVELETS, build_nights

import stgraph_kd
from stgraph_kd import pretrained
from stgraph_kd.exporting.onnx_file import to_onnx
from stgraph_kd.io import find_nights, read_night
from stgraph_kd.io.cohorts.signature import Signature
from stgraph_kd.metrics.calibration import fit_temperature
from stgraph_kd.models import Network, load_network, save_network
from stgraph_kd.runs import Run, load_history, open_run, save_history
from stgraph_kd.staging import Stager

# Short sequences give clips more weight, and lean less on how one cohort's nights run.
OPTIONS = {"method": "scratch", "student_width": 24, "sequence": 32, "passes": 16}
#: Factors on the odds of W, N1, N2, N3 and REM. Sleep-EDF's many old people have more light sleep
#: than most, and training weighs N1 up further.
PRIOR = (1.1, 0.55, 0.65, 1.35, 1.15)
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
validation = [subject for subject in with_waveforms if subject not in ASIDE][1::5]
HELD_OUT = {f"SC4{subject}": "validation" for subject in validation}
HELD_OUT |= {f"SC4{subject}": "test" for subject in ASIDE}


def manifest(name: str, built: list[Path], parts: dict[str, str]) -> Path:
    """List the built nights and the real excerpts. A subject without a part trains."""
    nights = [(path, "") for path in built]
    nights += [(night.recording, night.hypnogram) for night in find_nights(excerpts)]
    rows = [f"{path},{labels},{parts.get(path.name[:5], 'train')}" for path, labels in nights]
    path = WORK / f"{name}.csv"
    path.write_text("\n".join(["recording,hypnogram,split", *rows]))
    return path


def with_people_held_out() -> Path:
    trained = [subject for subject in SUBJECTS if subject not in (*ASIDE, *validation)]
    donors = [subject for subject in with_waveforms if subject in trained]
    built = build_nights(WORK / "packaged-nights-held-out", trained, telemetry, donors)
    return manifest("packaged-held-out", built, HELD_OUT)


def with_everybody() -> Path:
    """A run must hold somebody out, so two people of the telemetry study are."""
    built = build_nights(WORK / "packaged-nights", SUBJECTS, telemetry, with_waveforms)
    parts = {f"ST7{telemetry[0]}": "validation", f"ST7{telemetry[1]}": "test"}
    return manifest("packaged", built, parts)


def train(name: str, data: Path, **options: object) -> Run:
    out = WORK / f"{data.stem}-{name}"
    causal = name.endswith("-live")
    stgraph_kd.train(data, out, causal=causal, trust_labels=True, report=False, **OPTIONS | options)
    return open_run(out)


@torch.no_grad()
def adjusted_student(name: str, run: Run) -> Network:
    """Return the student with the prior, and with a detector trained on the real excerpts."""
    student = load_network(run.file("student.safetensors"))
    student.body.head.bias += torch.tensor(PRIOR).log()
    of_excerpts = train(name, manifest("packaged-detector", [], HELD_OUT), passes=1)
    student.detector = load_network(of_excerpts.file("student.safetensors")).detector
    return student


def write_onnx(name: str, student: Network, run: Run, path: Path) -> None:
    card = replace(Stager(run.path).card, failures=[], calibrated=True)
    path.write_bytes(to_onnx(student, replace(card, any_eeg=True, about=ABOUT.format(name=name))))


def calibrate(name: str, held_out: Run) -> float:
    """Return the temperature for the validation subjects, and leave a file of this student."""
    student = adjusted_student(name, held_out)
    student.spec = replace(student.spec, temperature=1.0)
    path = WORK / f"{name}-held-out.onnx"
    write_onnx(name, student, held_out, path)
    sources = [each for each in find_nights(excerpts) if subject_of(each.recording) in validation]
    nights = [read_night(source.recording, source.hypnogram) for source in sources]
    probabilities = np.concatenate([Stager(path).probabilities(night.signals) for night in nights])
    stages = np.concatenate([night.stages for night in nights])
    return fit_temperature(probabilities, stages, len(validation))


def package(name: str, final: Run, temperature: float) -> None:
    """Write the least of a run folder that staging, evaluating, exporting and `--init` need."""
    shutil.rmtree(pretrained.FOLDER / name, ignore_errors=True)
    run = Run(pretrained.FOLDER / name)
    student = adjusted_student(name, final)
    student.spec = replace(student.spec, temperature=temperature)
    save_network(student, run.path / "student.safetensors")
    write_onnx(name, student, final, run.path / "student.onnx")

    # Nobody has a copy of a built night, so each person's name is all that is kept of those.
    history = load_history(final)
    real = {path.name for path in excerpts.iterdir()}
    names = {night.known_as: night for night in history.identities}.values()
    identities = [night for night in history.identities if night.path.name in real]
    identities += [replace(night, content="", signature=Signature("", ())) for night in names]
    parts = dict.fromkeys(history.parts, "train")
    save_history(run, replace(history, identities=identities, parts=parts))

    kept = "format", "command", "method", "model", "milliseconds_per_epoch", "preprocessing"
    results = {key: final.results[key] for key in kept}
    costs = {key: final.results["student"][key] for key in ("parameters", "flops", "bytes")}
    run.write_json("results.json", results | {"student": costs, "failures": []})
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
        second = train(student_name, with_everybody())
        package(student_name, second, calibrate(student_name, first))
