"""Flags to calls. Each command imports what it needs, so that help and staging start quickly."""

import io
import logging
import os
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from cyclopts import App, CycloptsError, Parameter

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


# Each is imported only when it is called.
_COHORT_COMMANDS = {
    "tune": "Train a teacher, search the hyperparameters with Optuna, and export the best student.",
    "train": "Train a teacher and a student with fixed loss weights.",
    "compare": "Cross-validate methods against the student trained alone.",
    "evaluate": "Score a run's student on people whom it has not seen.",
    "inspect": "Show how a cohort's nights are read, every doubt, and what training would use.",
}
for _name, _help in _COHORT_COMMANDS.items():
    app.command(f"stgraph_kd.cli.cohort_commands:{_name}", name=_name, help=_help)
for _name in ("stage", "statistics", "export", "report", "simulate", "cache"):
    app.command(getattr(commands, _name))


def _stop(message: object, status: int) -> None:
    # A mistyped command may put a database's URL where a path belongs.
    text = re.sub(r"(:/+[^:/@\s]+:)\S+@", r"\1***@", str(message))
    print(f"error: {text}", file=sys.stderr)
    sys.exit(status)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    from stgraph_kd.progress import log

    log.warning(f"warning: {message}")


def _is_not_in_summary(record: logging.LogRecord) -> bool:
    """A command prints its summary at once, and should not say anything twice."""
    return not hasattr(record, "is_in_summary")


def main(arguments: Sequence[str] | None = None) -> None:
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
        except (InputError, CycloptsError) as error:
            _stop(error, 2)
        except (TrainingError, OSError) as error:
            _stop(error, 1)
        except KeyboardInterrupt:
            _stop("Interrupted. A training resumes from here if you give its command again.", 130)
        finally:
            logging.getLogger("stgraph_kd").removeFilter(_is_not_in_summary)
