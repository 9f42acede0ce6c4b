"""The trained students that come with the package. Each is a run folder beside this file."""

from os import PathLike
from pathlib import Path

FOLDER = Path(__file__).parent
PACKAGED_STUDENTS = ("sleep-edf", "sleep-edf-live")


def resolve_model(model: str | PathLike[str]) -> Path:
    """Return the path of a model, which may be given by the name of a packaged student.

    A run folder of the same name in the current directory takes precedence over the packaged
    student. A folder of recordings of that name does not.
    """
    path = Path(model)
    if str(path) in PACKAGED_STUDENTS and not (path / "run.json").exists():
        return FOLDER / path
    return path


def is_packaged(run: Path) -> bool:
    return run.resolve().is_relative_to(FOLDER.resolve())
