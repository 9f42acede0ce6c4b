"""How the package tells users about their input.

Messages are written with the flags of the command line. A caller in Python reads keywords instead.
"""

import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

_SWITCHES = {
    "causal", "consensus", "edf", "four_stages", "freeze_teacher", "int8", "paper", "picture",
    "refit", "skip_bad", "trust_labels",
}  # fmt: skip
#: Values that a shell takes without quotes, and Python does not.
_WORDS = r"absolute|cnn|cpu|mutual|scratch|stgcn|yasa|\d=[\w=,]*\w"
# A whole shell command, which stays as it is, or a flag with the value that may follow it.
_COMMAND_OR_FLAG = re.compile(
    r"(?:stgraph-kd|pip install) [^`\n]*|(?<![\w/-])--(?P<name>[a-z][a-z\d-]*(?:\.\w+)?)"
    rf"(?: (?P<value>'[^']*'|(?:{_WORDS})\b|\d+(?:\.\d+)?\b|[A-Z]{{3,}}\b))?"
)
_is_command_line = False


class _WithKeywords(Exception):
    def __str__(self) -> str:
        return for_the_caller(super().__str__())


class InputError(_WithKeywords, ValueError):
    """A mistake that the user can mend. The message names the cause and the way out."""


class TrainingError(_WithKeywords, RuntimeError):
    """Training began and could not be finished."""


class InputWarning(UserWarning):
    """Input that is doubtful but usable."""


@contextmanager
def on_the_command_line() -> Iterator[None]:
    """Within this block, messages keep their flags."""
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
    if name in _SWITCHES:
        return f"{name}=True {value}" if value else f"{name}=True"
    if value is None:
        return f"`{name}`"
    if re.fullmatch(_WORDS, value):
        value = repr(value)
    return f"{name}=[{value}]" if name == "channels" else f"{name}={value}"


def warn(*notes: str) -> None:
    for note in notes:
        warnings.warn(for_the_caller(note), InputWarning, stacklevel=3)


def look_up[T](table: Mapping[str, T], name: str, what: str) -> T:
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
    """A file's name as text. Bytes that are not UTF-8 are taken for Latin-1."""
    return re.sub("[\udc80-\udcff]", lambda byte: chr(ord(byte[0]) - 0xDC00), name)
