"""`export`: the student, and what is needed to test a port of it."""

from os import PathLike
from pathlib import Path

import numpy as np

from stgraph_kd.errors import InputError
from stgraph_kd.files import replacing, write_file
from stgraph_kd.runs import open_run
from stgraph_kd.staging import Stager
from stgraph_kd.staging.card import INPUT, OUTPUT

_REFERENCE_EPOCHS = 12


def export(run: str | PathLike[str], out: str | PathLike[str]) -> list[Path]:
    """Write a run's student to `out`, and reference input and output beside it."""
    out = Path(out)
    stager = Stager(open_run(run).file("student.onnx"))
    model = stager.path.read_bytes()
    reference = out.with_suffix(".reference.npz")
    if out.is_dir() or out.suffix.lower() != ".onnx":
        raise InputError(f"--out must name a file that ends in .onnx, not {out}.")
    if out.exists() and out.read_bytes() != model:
        raise InputError(f"{out} holds another model. Remove it, or choose another --out.")
    signals = stager.card.reference_input(_REFERENCE_EPOCHS)
    write_file(out, model)
    with replacing(reference) as file:
        np.savez(
            file, allow_pickle=False, **{INPUT: signals, OUTPUT: stager.probabilities(signals)}
        )
    return [out, reference]
