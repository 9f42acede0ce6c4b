"""How the package tells users about their input."""

import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager


class InputError(ValueError):
    """A mistake that the user can mend. The message names the cause and the way out."""


class TrainingError(RuntimeError):
    """Training began and could not be finished."""


class InputWarning(UserWarning):
    """Input that is doubtful but usable."""


def warn(*notes: str) -> None:
    for note in notes:
        warnings.warn(note, InputWarning, stacklevel=3)


def choose[T](table: Mapping[str, T], name: str, what: str) -> T:
    """Look `name` up, or say which names there are."""
    if name not in table:
        raise InputError(f"There is no {what} {name!r}. Choose from {', '.join(table)}.")
    return table[name]


def listing(names: Iterable[object], most: int = 12) -> str:
    """Join names for a message, cutting a long list short."""
    words = [str(name) for name in names]
    rest = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


@contextmanager
def reading(name: object, what: str) -> Iterator[None]:
    """Turn whatever another library's parser raises on a bad file into an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(f"{error.filename or name}: there is no such file.") from error
    except Exception as error:
        reason = str(error) or type(error).__name__
        raise InputError(f"{name} cannot be read as {what}: {reason}") from error


def printable(name: str) -> str:
    """A file's name as text. Bytes that are not UTF-8 are taken for Latin-1."""
    return re.sub("[\udc80-\udcff]", lambda byte: chr(ord(byte[0]) - 0xDC00), name)
