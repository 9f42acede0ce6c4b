"""`stage`: recordings to hypnograms and sleep statistics."""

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
    """Stage files and folders into `out`: a CSV a night, and one table of sleep statistics.

    Args:
        model: A run folder, an exported `.onnx` file, `"sleep-edf"` or `"sleep-edf-live"`.
        files: Recordings, feature nights, or folders of them.
        out: A folder, which holds the stages of one model only.
        teacher: Use the run's teacher, on all of its channels. That takes torch the first time.
        **options: Those of `stgraph_kd.staging.stage`: `channels`, `edf`, `picture`,
            `lights_off`, `lights_on` and `four_stages`.
    """
    if teacher:
        if not resolve_model(model).is_dir():
            raise InputError(f"{model} holds a student alone. For --teacher, give the run folder.")
        from stgraph_kd.exporting.cached_onnx import cached_onnx_path

        run = open_run(model)
        model = cached_onnx_path(run, "teacher")
        note_origin(model.read_bytes(), run)
    return staging.stage(model, files, out, **options)
