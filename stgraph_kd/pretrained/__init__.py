"""The trained students that come with the package. Each is a run folder beside this file."""

from os import PathLike
from pathlib import Path

FOLDER = Path(__file__).parent
PACKAGED_STUDENTS = ("sleep-edf", "sleep-edf-live")


def resolve_model(model: str | PathLike[str]) -> Path:
    """Return the path of a model, which may be given by the name of a packaged student."""
    path = Path(model)
    return FOLDER / path if names_packaged_student(str(path), Path()) else path


def names_packaged_student(name: str, base: Path) -> bool:
    """Return whether `name` means a packaged student to someone who works in the folder `base`.

    A run folder of the same name in that folder takes precedence over the packaged
    student. A folder of recordings of that name does not.
    """
    return name in PACKAGED_STUDENTS and not (base / name / "run.json").exists()


def is_packaged(run: Path) -> bool:
    return run.resolve().is_relative_to(FOLDER.resolve())
