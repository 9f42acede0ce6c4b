"""The command `stage`, which turns recordings into hypnograms and sleep statistics."""

from typing import Any

from stgraph_kd import staging
from stgraph_kd.errors import InputError
from stgraph_kd.io.recordings.formats import DataPaths, PathOrName
from stgraph_kd.pretrained import resolve_model
from stgraph_kd.runs import open_run
from stgraph_kd.runs.origins import note_origin
from stgraph_kd.staging.folders import StagedFiles


def stage(
    model: PathOrName, files: DataPaths, out: PathOrName, *, teacher: bool = False, **options: Any
) -> StagedFiles:
    """Stage recordings, and write a CSV file for each night and one table of sleep statistics.

    A file that cannot be staged is listed in the result and does not stop the others.

    Args:
        model: A run folder, an exported `.onnx` file, `"sleep-edf"` or `"sleep-edf-live"`.
        files: Recordings, nights of precomputed features, or folders of them.
        out: The output folder. It can hold the stages of only one model.
        teacher: Whether to stage with the run's teacher, on all of its channels. The first such
            call needs torch, to export the teacher.
        **options: The keywords of `stgraph_kd.staging.stage`: `channels`, `edf`, `picture`,
            `lights_off`, `lights_on` and `four_stages`.

    Returns:
        An object with dictionaries by recording. `written` has the path of its CSV file,
        `statistics` its sleep statistics, and `review` the stretches that a scorer should check
        first. `failed` has the reason for each recording that was not staged.
    """
    if teacher:
        if not resolve_model(model).is_dir():
            raise InputError(f"{model} holds only a student. For --teacher, give the run folder.")
        from stgraph_kd.exporting.cached_onnx import cached_onnx_path

        run = open_run(model)
        model = cached_onnx_path(run, "teacher")
        note_origin(model.read_bytes(), run)
    return staging.stage(model, files, out, **options)
