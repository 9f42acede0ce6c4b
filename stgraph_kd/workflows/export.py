"""`export`: the student, and what is needed to test a port of it."""

import io
from os import PathLike
from pathlib import Path

import numpy as np

from stgraph_kd.errors import InputError
from stgraph_kd.ownership import check_free, write_new
from stgraph_kd.runs import open_run
from stgraph_kd.staging import Stager
from stgraph_kd.staging.card import INPUT, OUTPUT

_REFERENCE_EPOCHS = 12


def export(run: str | PathLike[str], out: str | PathLike[str]) -> list[Path]:
    """Write a run's student, and reference input and output beside it. Returns both paths.

    Args:
        run: A finished run of `train` or `study`.
        out: The file, ending in `.onnx`. No file with other content is overwritten.
    """
    out = Path(out)
    stager = Stager(open_run(run).file("student.onnx"), threads=1)
    if out.is_dir() or out.suffix.lower() != ".onnx":
        raise InputError(f"--out must name a file that ends in .onnx, not {out}.")
    signals = stager.card.reference_input(_REFERENCE_EPOCHS)
    reference = io.BytesIO()
    np.savez(
        reference, allow_pickle=False, **{INPUT: signals, OUTPUT: stager.probabilities(signals)}
    )
    files = {out: stager.path.read_bytes(), out.with_suffix(".reference.npz"): reference.getvalue()}
    for path, content in files.items():
        check_free(path, content)
    for path, content in files.items():
        write_new(path, content)
    return list(files)
