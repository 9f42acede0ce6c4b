"""The command line, which turns flags into calls of the package's functions.

Each command imports what it needs when it runs, so that help and staging start quickly.
"""

import io
import logging
import os
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from cyclopts import App, CycloptsError, Parameter, UnknownOptionError

import stgraph_kd
from stgraph_kd import InputError, TrainingError
from stgraph_kd.cli import commands
from stgraph_kd.errors import on_the_command_line

app = App(
    name="stgraph-kd",
    help="Knowledge distillation for sleep staging: train a tiny network, and score PSG with it.",
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)


# These commands are registered by name, so that they are imported only when they are called.
_COHORT_COMMANDS = {
    "tune": "Train a teacher, search the hyperparameters with Optuna, and export the best student.",
    "train": "Train a teacher and a student with fixed loss weights.",
    "compare": "Cross-validate methods against the baseline, a student without a teacher.",
    "evaluate": "Score a run's student on subjects that it has not seen.",
    "inspect": "Show how a cohort's nights are read, any warnings, and what training would use.",
}
for _name, _help in _COHORT_COMMANDS.items():
    app.command(f"stgraph_kd.cli.cohort_commands:{_name}", name=_name, help=_help)
for _name in ("stage", "statistics", "export", "report", "simulate", "cache"):
    app.command(getattr(commands, _name))


def _exit_with_error(message: object, status: int) -> None:
    """Print the message, with any password in a URL masked, and exit with this status."""
    # A mistyped command may put a database's URL where a path belongs.
    text = re.sub(r"(:/+[^:/@\s]+:)\S+@", r"\1***@", str(message))
    print(f"error: {text}", file=sys.stderr)
    sys.exit(status)


def _explain_unknown_option(error: UnknownOptionError) -> str:
    """Name the commands that take this flag, where Cyclopts would guess at a typing mistake."""
    from stgraph_kd.config.parsing import commands_with_option

    flag, _, _ = (error.token.keyword or error.token.value).partition("=")
    hint = commands_with_option(flag.removeprefix("--").replace("-", "_"))
    return f"There is no option {flag} here. {hint}" if hint else str(error)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    from stgraph_kd.progress import log

    log.warning(f"warning: {message}")


def _is_not_in_summary(record: logging.LogRecord) -> bool:
    """Filter out the log records that the final summary repeats, so nothing is printed twice."""
    return not hasattr(record, "is_in_summary")


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. Exit with status 2 for a user's mistake, and with 1 for another failure."""
    # NumPy's BLAS is hardly used here, and its idle threads would spin beside torch's and ONNX's.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.getLogger("stgraph_kd").addFilter(_is_not_in_summary)
    with on_the_command_line(), warnings.catch_warnings():
        warnings.showwarning = _show_warning
        warnings.simplefilter("default", stgraph_kd.InputWarning)
        try:
            app(arguments, exit_on_error=False, print_error=False)
        except UnknownOptionError as error:
            _exit_with_error(_explain_unknown_option(error), 2)
        except (InputError, CycloptsError) as error:
            _exit_with_error(error, 2)
        except (TrainingError, OSError) as error:
            _exit_with_error(error, 1)
        except KeyboardInterrupt:
            _exit_with_error(
                "Interrupted. A training resumes from here if you give its command again.", 130
            )
        finally:
            logging.getLogger("stgraph_kd").removeFilter(_is_not_in_summary)
