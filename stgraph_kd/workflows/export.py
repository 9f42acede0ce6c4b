"""The command `export`, which writes a student as ONNX or C, with data for testing a port."""

import io
import re
import tempfile
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from stgraph_kd.errors import InputError, listing, warn
from stgraph_kd.ownership import check_free, write_new
from stgraph_kd.progress import log
from stgraph_kd.runs import Run, open_run
from stgraph_kd.runs.folder import pareto_front_folder
from stgraph_kd.runs.origins import note_origin
from stgraph_kd.staging import Stager
from stgraph_kd.staging.card import INPUT, OUTPUT, ModelCard

if TYPE_CHECKING:
    from stgraph_kd.models import Network

_REFERENCE_EPOCHS = 12
_C_RATES = range(100, 2049)


def export(
    run: str | PathLike[str],
    out: str | PathLike[str],
    *,
    rate: int | None = None,
    int8: bool = False,
    trial: int | None = None,
) -> list[Path]:
    """Write a run's student as one ONNX file, or as C for a microcontroller.

    A file that already exists with other content is never overwritten.

    Args:
        run: A finished run of `train` or `study`, `"sleep-edf"` or `"sleep-edf-live"`.
        out: The file to write. An `.onnx` file gets a `.reference.npz` beside it, with an input and
            the probabilities that it must give. A `.c` file gets its header, and its name is the
            prefix of the functions: `band.c` has `band_push`. C needs a causal `stgcn`.
        rate: The device's sampling rate in Hz, from 100 to 2048. C needs it, and ONNX refuses it.
        int8: Whether to store the learned matrices in eight bits. The arithmetic stays in float32,
            so this saves space and not time.
        trial: The number of a trial on the Pareto front of a study of `student_width`. Its student
            is exported in place of the run's.

    Returns:
        The path `out`, and the path of the file beside it.
    """
    out = Path(out)
    trained = open_run(run)
    source = _student_folder(trained, trial)
    stager = Stager(source.file("student.onnx") if trial is not None else trained.path, threads=1)
    if out.is_dir() or out.suffix.lower() not in (".onnx", ".c"):
        raise InputError(f"--out must name a file that ends in .onnx or .c, not {out}.")
    is_c = out.suffix.lower() == ".c"
    if is_c:
        _check_c_export(stager.card, out, rate)
    elif rate is not None:
        raise InputError("An ONNX file takes 100 Hz. Leave --rate out, or give --out a .c file.")

    warn(*stager.warnings)
    model = stager.path.read_bytes()
    with _torch_state(is_needed=int8 or is_c):
        if int8:
            model = _int8_onnx(source, stager.card)
            with tempfile.TemporaryDirectory() as folder:
                write_new(Path(folder, "student.onnx"), model)
                stager = Stager(Path(folder, "student.onnx"), threads=1)
        if is_c:
            files = _c_files(_load_student(source, int8), stager, out, int(rate or 0), int8)
        else:
            files = {out: model, out.with_suffix(".reference.npz"): _reference_npz(stager)}
    for path, content in files.items():
        check_free(path, content)
    for path, content in files.items():
        write_new(path, content)
    if not is_c:
        note_origin(model, trained)
    return list(files)


def _torch_state(*, is_needed: bool) -> AbstractContextManager[None]:
    """Return `training_state()` if it is needed, and otherwise a context that imports no torch."""
    if not is_needed:
        return nullcontext()
    from stgraph_kd.training.torch_state import training_state

    return training_state()


def _student_folder(run: Run, trial: int | None) -> Run:
    """Return the run itself, or the folder of this trial's student on its Pareto front."""
    if trial is None:
        return run
    trials = [row["trial"] for row in run.results.get("front", ())]
    if trial not in trials:
        hint = f"It has {listing(map(str, trials))}." if trials else "Search student_width for one."
        raise InputError(f"Trial {trial} is not on a front of {run.path}. {hint}")
    return Run(run.path / pareto_front_folder(trial))


def _reference_npz(stager: Stager) -> bytes:
    """Return the bytes of an npz file with example input and the probabilities that it gives."""
    signals = stager.card.reference_input(_REFERENCE_EPOCHS)
    arrays = {INPUT: signals, OUTPUT: stager.probabilities(signals)}
    if stager.card.causal:
        # A port that forgets the state gets the first call right, and only a second one wrong.
        later = signals[::-1].copy()
        together = stager.probabilities(np.concatenate([signals, later]))
        arrays |= {f"next_{INPUT}": later, f"next_{OUTPUT}": together[len(signals) :]}
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **arrays)
    return file.getvalue()


def _load_student(run: Run, int8: bool) -> Network:
    """Load the run's student. With `int8`, its weights are rounded to eight-bit precision."""
    from stgraph_kd.exporting.int8 import quantise_weights
    from stgraph_kd.models import load_network

    network = load_network(run.file("student.safetensors"))
    return quantise_weights(network) if int8 else network


def _int8_onnx(run: Run, card: ModelCard) -> bytes:
    """Return the run's student as an ONNX file whose learned matrices have eight bits."""
    if card.model == "adapter":
        raise InputError("--int8 works only with the built-in models. Leave it out.")
    from stgraph_kd.exporting.onnx_file import to_onnx

    return to_onnx(_load_student(run, int8=True), replace(card, format=ModelCard.format), int8=True)


def _check_c_export(card: ModelCard, out: Path, rate: int | None) -> None:
    """Raise if this student, sampling rate or file name cannot be used for C."""
    if card.sfreq is None:
        raise InputError(
            "This student reads features that were computed elsewhere, and C takes samples. Train "
            "it on recordings with --causal, or export it as .onnx."
        )
    if card.model != "stgcn" or not card.causal:
        raise InputError(
            "This student looks ahead, which a device cannot. Train one with --model stgcn "
            "--causal; --teacher RUN saves training the teacher again. Or export sleep-edf-live."
        )
    if rate not in _C_RATES:
        raise InputError(
            f"Give --rate: the device's samples in a second, a whole number from {_C_RATES[0]} to "
            f"{_C_RATES[-1]}."
        )
    if not re.fullmatch(r"[A-Za-z][\w .+-]*", out.name, re.ASCII):
        raise InputError(
            f"The names in C come from the file's, and cannot come from {out.stem!r}. Use letters "
            "and digits, and begin with a letter."
        )


def _c_files(
    network: Network, stager: Stager, out: Path, rate: int, int8: bool
) -> dict[Path, bytes]:
    """Return the content of the C source and header by path, and log the memory that they need."""
    from stgraph_kd.models.sleep_stgcn import SleepSTGCN

    assert isinstance(network, SleepSTGCN)
    if network.spec.front != "spectrogram" or network.spec.neighbours:
        raise InputError(
            "C is written for students that read a spectrogram and join all their channels. Train "
            "one without --encoder cnn, and with a few --student-channels."
        )
    try:
        from stgraph_kd.exporting.c.source import to_c
    except ImportError:
        raise InputError("C needs its generator. Install stgraph_kd with the extra 'c'.") from None

    header = out.with_suffix(".h")
    firmware = to_c(network, stager, rate=rate, header_name=header.name, int8=int8)
    if firmware.untested:
        untested = " or ".join(firmware.untested)
        warn(f"No input of the self-test makes this student say {untested}.")
    log.info(
        f"On a Cortex-M4 it needs about {firmware.flash_bytes / 1000:.0f} kB of flash, and of RAM "
        f"{firmware.state_bytes / 1000:.1f} kB for its state and about "
        f"{firmware.stack_bytes / 1000:.1f} kB of stack."
    )
    return {out: firmware.source.encode(), header: firmware.header.encode()}
