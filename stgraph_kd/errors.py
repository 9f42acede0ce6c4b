"""The package's exceptions and warnings, and helpers for writing their messages.

Messages are written with command-line flags, which become keywords for a caller in Python.
"""

import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

_BOOLEAN_FLAGS = {
    "causal", "consensus", "edf", "four_stages", "freeze_teacher", "int8", "paper", "picture",
    "refit", "skip_bad", "trust_labels",
}  # fmt: skip
#: Values that a shell takes without quotes, and Python does not.
_STRING_VALUES = r"absolute|cnn|cpu|mutual|scratch|stgcn|yasa|\d=[\w=,]*\w"
# A whole shell command, which stays as it is, or a flag with the value that may follow it.
_COMMAND_OR_FLAG = re.compile(
    r"(?:stgraph-kd|pip install) [^`\n]*|(?<![\w/-])--(?P<name>[a-z][a-z\d-]*(?:\.\w+)?)"
    rf"(?: (?P<value>'[^']*'|(?:{_STRING_VALUES})\b|\d+(?:\.\d+)?\b|[A-Z]{{3,}}\b))?"
)
_is_command_line = False


class _CallerWordedError(Exception):
    """An exception whose message shows keywords in place of flags to a caller in Python."""

    def __str__(self) -> str:
        return for_the_caller(super().__str__())


class InputError(_CallerWordedError, ValueError):
    """Raised for a mistake in files or options that the user can correct.

    It is a `ValueError`. The message names the cause and how to correct it.
    """


class TrainingError(_CallerWordedError, RuntimeError):
    """Raised when a training or an export has begun and cannot be finished.

    It is a `RuntimeError`.
    """


class InputWarning(UserWarning):
    """Warns of input that is doubtful but usable."""


@contextmanager
def on_the_command_line() -> Iterator[None]:
    """Keep command-line flags in the messages that are formatted within this block."""
    global _is_command_line
    _is_command_line = True
    try:
        yield
    finally:
        _is_command_line = False


def for_the_caller(message: str) -> str:
    """Return a message with keywords in place of its flags, unless a command is running.

    >>> for_the_caller("Give --folds 1, --skip-bad or --no-refit, and another --out.")
    'Give folds=1, skip_bad=True or refit=False, and another `out`.'
    >>> for_the_caller("Say --channels 'C3=EEG 1', or run `stgraph-kd inspect --picture`.")
    "Say channels=['C3=EEG 1'], or run `stgraph-kd inspect --picture`."
    """
    return message if _is_command_line else _COMMAND_OR_FLAG.sub(_as_keyword, message)


def _as_keyword(flag: re.Match[str]) -> str:
    """Return a matched flag and its value as a keyword argument. A shell command is unchanged."""
    if flag["name"] is None:
        return flag[0]
    name = flag["name"].replace("-", "_")
    value = flag["value"]
    if "." in name:
        table, _, key = name.partition(".")
        name = f"{table}[{key!r}]"
    if name == "help":
        return "help()"
    if name.startswith("no_"):
        return f"{name.removeprefix('no_')}=False"
    if name in _BOOLEAN_FLAGS:
        return f"{name}=True {value}" if value else f"{name}=True"
    if value is None:
        return f"`{name}`"
    if re.fullmatch(_STRING_VALUES, value):
        value = repr(value)
    return f"{name}=[{value}]" if name == "channels" else f"{name}={value}"


def warn(*notes: str) -> None:
    """Issue an `InputWarning` for each note."""
    for note in notes:
        warnings.warn(for_the_caller(note), InputWarning, stacklevel=3)


def look_up[T](table: Mapping[str, T], name: str, what: str) -> T:
    """Return `table[name]`, or raise an `InputError` that lists the valid names of a `what`."""
    if name not in table:
        raise InputError(f"There is no {what} {name!r}. Choose from {', '.join(table)}.")
    return table[name]


def listing(names: Iterable[object], most: int = 12) -> str:
    """Join names for a message, cutting a long list short."""
    words = [str(name) for name in names]
    rest = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def pluralise(number: int, noun: str) -> str:
    """Return a number with its noun, such as "1 subject" or "2 subjects"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@contextmanager
def as_input_error(name: object, what: str) -> Iterator[None]:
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
    """Return a file name that can be encoded as UTF-8, reading its invalid bytes as Latin-1."""
    return re.sub("[\udc80-\udcff]", lambda byte: chr(ord(byte[0]) - 0xDC00), name)
