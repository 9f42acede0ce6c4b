"""Flags to calls. Each command imports what it needs, so that help and staging start quickly."""

import atexit
import gc
import inspect as signatures
import io
import logging
import os
import re
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import App, CycloptsError, Parameter

import stgraph_kd
from stgraph_kd import InputError, TrainingError
from stgraph_kd.config import CompareSettings, Reading, TrainSettings, TuneSettings
from stgraph_kd.config.parsing import OBJECT_OPTIONS

Names = Annotated[tuple[str, ...], Parameter(consume_multiple=True)]

app = App(
    name="stgraph-kd",
    help="Knowledge distillation for sleep staging: train a tiny network, and score PSG with it.",
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)


def with_options[F: Callable[..., Any]](kind: type[Reading]) -> Callable[[F], F]:
    """Give a command's `**options` the fields of `kind`. Only those that are typed are passed."""

    def decorate(command: F) -> F:
        own = [
            p for p in signatures.signature(command).parameters.values() if p.kind != p.VAR_KEYWORD
        ]
        for each in fields(kind):
            if each.name in OBJECT_OPTIONS:
                continue
            hints = Parameter(
                help=each.metadata["help"],
                group=each.metadata["group"],
                consume_multiple=True if each.default == () else None,
                negative=f"--no-{each.name.replace('_', '-')}" if each.default is True else (),
                show_default=bool(each.default) and each.default is not MISSING,
            )
            default = {} if each.default is MISSING else each.default
            own.append(
                signatures.Parameter(
                    each.name,
                    signatures.Parameter.KEYWORD_ONLY,
                    default=default,
                    annotation=Annotated[each.type, hints],
                )
            )
        command.__signature__ = signatures.Signature(own)  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in own}
        return command

    return decorate


def _show(results: dict[str, Any], folder: Path) -> None:
    from stgraph_kd.report.summary import summary

    page = folder / "report.html"
    report = page if page.exists() else f"none. To draw it: stgraph-kd report {folder}"
    print(f"\n{summary(results)}\n\nReport: {report}")


def _load(function: str) -> Any:
    """Importing torch makes very many lasting objects. Searching them for garbage takes seconds."""
    gc.disable()
    try:
        return getattr(stgraph_kd, function)
    finally:
        gc.freeze()
        # Triton, which comes with torch, would otherwise list its objects as leaked.
        atexit.register(gc.unfreeze)
        gc.enable()


def _training_command(name: str, function: str, kind: type[Reading], help: str) -> None:
    def command(
        *data: Annotated[Path, Parameter(help="Folders of nights, or manifests.")],
        out: Annotated[Path, Parameter(help="The run folder. The same command again resumes it.")],
        config: Annotated[
            str | None, Parameter(help="A TOML file of options, or the name of a recipe.")
        ] = None,
        **options: Any,
    ) -> None:
        _show(_load(function)(data, out, config=config, **options), out)

    app.command(with_options(kind)(command), name=name, help=help)


# Each calls the function in workflows/ of the command's name, which for tune is `study`.
_training_command(
    "tune",
    "study",
    TuneSettings,
    "Train a teacher, search the hyperparameters with Optuna, and export the best student.",
)
_training_command(
    "train", "train", TrainSettings, "Train a teacher and a student with fixed loss weights."
)
_training_command(
    "compare",
    "compare",
    CompareSettings,
    "Cross-validate methods against the student trained alone.",
)


@app.command
@with_options(Reading)
def evaluate(
    run: Path,
    /,
    *data: Path,
    out: Path | None = None,
    four_stages: bool = False,
    trained_in: Path | None = None,
    report: Annotated[bool, Parameter(negative="--no-report")] = True,
    **options: Any,
) -> None:
    """Score a run's student on people whom it has not seen.

    Args:
        run: A finished run, or an .onnx file that was exported from one.
        data: Folders of scored nights, or manifests.
        out: Where the report goes. By default, under the run's evaluations/.
        four_stages: Score wake, light sleep, deep sleep and REM.
        trained_in: The run of such a file, if it was exported on another machine.
        report: Draw the report.
    """
    results = stgraph_kd.evaluate(
        run,
        _some(data, run),
        out,
        four_stages=four_stages,
        trained_in=trained_in,
        report=report,
        **options,
    )
    _show(results, Path(results["folder"]))


@app.command
def stage(
    model: Path,
    /,
    *files: Path,
    out: Path,
    channels: Names = (),
    edf: bool = False,
    picture: bool = False,
    lights_off: str | None = None,
    lights_on: str | None = None,
    four_stages: bool = False,
    teacher: bool = False,
) -> None:
    """Score the sleep stages of recordings: a hypnogram and sleep statistics for each.

    Args:
        model: A run folder or an exported .onnx file.
        files: Recordings, feature nights, or folders of them.
        out: The folder for a CSV a night and a table of sleep statistics.
        channels: Where the recordings call a channel otherwise: 'C3-M2=its label'.
        edf: Also write EDF+ annotations.
        picture: Also draw the hypnogram and the probabilities.
        lights_off: A clock time, or seconds from the start. By default, from the annotations.
        lights_on: Likewise.
        four_stages: Give wake, light sleep, deep sleep and REM, as wearables do.
        teacher: Use the run's teacher, on all of its channels.
    """
    staged = stgraph_kd.stage(
        model,
        _some(files, model),
        out,
        channels=channels,
        edf=edf,
        picture=picture,
        lights_off=lights_off,
        lights_on=lights_on,
        four_stages=four_stages,
        teacher=teacher,
    )
    for path in staged.written:
        print(staged.describe(path))
    _stop_for(staged.failed, len(staged.written), "were not staged")


@app.command
def statistics(
    *hypnograms: Path,
    out: Path | None = None,
    coding: str | None = None,
    lights_off: str | None = None,
    lights_on: str | None = None,
    four_stages: bool = False,
) -> None:
    """Compute the sleep statistics of hypnograms: a scorer's, a model's, or corrected ones.

    Args:
        hypnograms: Files, folders, or manifests with hypnogram, lights_off and lights_on.
        out: A CSV file for the whole table. Without it, the main columns are printed.
        coding: What integer labels mean: aasm, isruc, nsrr, ucddb, or pairs such as 0=W,1=N1.
        lights_off: A clock time, or seconds from the start. By default, each night's own.
        lights_on: Likewise.
        four_stages: Give wake, light sleep, deep sleep and REM, as wearables do.
    """
    table = stgraph_kd.statistics(
        _some(hypnograms),
        out,
        coding=coding,
        lights_off=lights_off,
        lights_on=lights_on,
        four_stages=four_stages,
    )
    if table.nights:
        rest = f"All columns: {out}" if out else "--out TABLE.csv writes all columns."
        print(f"{table}\n\nTimes are in minutes. {rest}")
    _stop_for(table.failed, len(table.nights), "could not be read")


@app.command
def export(
    run: Path,
    /,
    *,
    out: Path,
    rate: int | None = None,
    int8: bool = False,
    trial: int | None = None,
) -> None:
    """Write a run's student as one ONNX file, or as C for a microcontroller.

    Args:
        run: A finished run.
        out: The file, ending in .onnx or .c. Reference values or a header go beside it.
        rate: For C, the device's samples in a second.
        int8: Quantise the learned matrices to eight bits.
        trial: In a study of widths, take this trial's student from the front.
    """
    print(*stgraph_kd.export(run, out, rate=rate, int8=int8, trial=trial), sep="\n")


@app.command
def report(run: Path, /) -> None:
    """Write a run's report, tables and figure files again, and print its answers.

    Args:
        run: A finished run or evaluation, of any version.
    """
    from stgraph_kd.report import write
    from stgraph_kd.runs import open_run

    write(run)
    _show(open_run(run).results, run)


@app.command
@with_options(Reading)
def inspect(*data: Path, picture: bool = False, out: Path | None = None, **options: Any) -> None:
    """Show how a cohort's nights are read, every doubt about them, and what training would use.

    Args:
        data: Folders of nights, or manifests.
        picture: Also write one page with each night's spectrogram under its hypnogram.
        out: That page. By default, inspection.html.
    """
    found = stgraph_kd.inspect(_some(data), picture=picture, out=out, **options)
    print(found)
    if not found.nights:
        raise InputError("No night can be used.")


@app.command
def simulate(
    folder: Path,
    /,
    *,
    subjects: int = 10,
    hours: float = 4.0,
    channels: Names = ("6eeg+2eog", "Chin"),
    sfreq: int = 100,
    layout: Literal["manifest", "isruc", "mass"] = "manifest",
    seed: int = 0,
) -> None:
    """Write a simulated cohort of EDF nights with their hypnograms.

    Args:
        folder: A new or empty folder.
        subjects: People, each with one night.
        hours: The length of a night.
        channels: Channels or channel sets.
        sfreq: The sampling rate.
        layout: How the files are named and arranged.
        seed: Another seed gives other people.
    """
    stgraph_kd.simulate(
        folder,
        subjects=subjects,
        hours=hours,
        channels=channels,
        sfreq=sfreq,
        layout=layout,
        seed=seed,
    )
    print(f"Simulated {subjects} {'night' if subjects == 1 else 'nights'} in {folder}.")


@app.command
def cache(*, clear: bool = False) -> None:
    """Show the place and size of the prepared cache. STGRAPH_KD_CACHE moves it.

    Args:
        clear: Empty it. Runs keep nothing there that cannot be computed again.
    """
    from stgraph_kd.cache import cache_files, cache_folder, clear_cache

    if clear:
        clear_cache()
    print(f"{cache_folder()}: {sum(path.stat().st_size for path in cache_files()) / 1e6:,.1f} MB")


def _some(paths: Sequence[Path], model: Path | None = None) -> Sequence[Path]:
    if not paths and model and not (model.suffix == ".onnx" or (model / "run.json").exists()):
        raise InputError(f"Name a model before {model}: a run folder or an .onnx file. See --help.")
    if not paths:
        raise InputError("Name the nights to read. See --help.")
    return paths


def _stop_for(failed: Mapping[Path, str], others: int, outcome: str) -> None:
    if failed:
        total = len(failed) + others
        heading = [f"{len(failed)} of {total} files {outcome}:"] if total > 1 else []
        raise InputError("\n  ".join([*heading, *failed.values()]))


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
    with warnings.catch_warnings():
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
