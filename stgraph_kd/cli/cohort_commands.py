"""The commands that read a cohort. Most of their flags come from `stgraph_kd.config`."""

import inspect as signatures
from collections.abc import Callable
from dataclasses import MISSING, Field, fields
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import stgraph_kd
from stgraph_kd import InputError
from stgraph_kd.cli.shared import import_workflow, require_paths, show_results
from stgraph_kd.config import CompareSettings, ReadingSettings, TrainSettings, TuneSettings
from stgraph_kd.config.parsing import OBJECT_OPTIONS


def with_options[F: Callable[..., Any]](settings_class: type[ReadingSettings]) -> Callable[[F], F]:
    """Return a decorator that replaces `**options` in a command's signature by these settings.

    Cyclopts makes a flag of each setting, and passes on only the flags that the user gives.
    """

    def decorate(command: F) -> F:
        declared = signatures.signature(command).parameters.values()
        parameters = [p for p in declared if p.kind != p.VAR_KEYWORD]
        for option in fields(settings_class):
            if option.name not in OBJECT_OPTIONS:
                parameters.append(_as_parameter(option))
        command.__signature__ = signatures.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in parameters}
        return command

    return decorate


def _as_parameter(option: Field[Any]) -> signatures.Parameter:
    """Return a keyword parameter whose annotation describes the option's flag to Cyclopts."""
    hints = Parameter(
        help=option.metadata["help"],
        group=option.metadata["group"],
        consume_multiple=True if option.default == () else None,
        negative=f"--no-{option.name.replace('_', '-')}" if option.default is True else (),
        show_default=bool(option.default) and option.default is not MISSING,
    )
    return signatures.Parameter(
        option.name,
        signatures.Parameter.KEYWORD_ONLY,
        default={} if option.default is MISSING else option.default,
        annotation=Annotated[option.type, hints],
    )


def _training_command(function: str, settings_class: type[ReadingSettings]) -> Callable[..., None]:
    """Return the command that calls this function of `stgraph_kd` and prints its summary."""

    def command(
        *data: Annotated[Path, Parameter(help="Folders of nights, or manifests.")],
        out: Annotated[Path, Parameter(help="The run folder. Repeat the command to resume.")],
        config: Annotated[
            str | None, Parameter(help="A TOML file of options, or the name of a recipe.")
        ] = None,
        **options: Any,
    ) -> None:
        show_results(import_workflow(function)(data, out, config=config, **options), out)

    return with_options(settings_class)(command)


tune = _training_command("study", TuneSettings)
train = _training_command("train", TrainSettings)
compare = _training_command("compare", CompareSettings)


@with_options(ReadingSettings)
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
    """Score a run's student on subjects that it has not seen.

    Args:
        run: A finished run, an .onnx file that was exported from one, or sleep-edf.
        data: Folders of scored nights, or manifests.
        out: The folder for the results and the report. By default, under the run's evaluations/.
        four_stages: Score wake, light sleep, deep sleep and REM.
        trained_in: The run that the .onnx file comes from, if it was exported on another machine.
        report: Draw the report.
    """
    results = stgraph_kd.evaluate(
        run,
        require_paths(data, run),
        out,
        four_stages=four_stages,
        trained_in=trained_in,
        report=report,
        **options,
    )
    show_results(results, Path(results["folder"]))


@with_options(ReadingSettings)
def inspect(*data: Path, picture: bool = False, out: Path | None = None, **options: Any) -> None:
    """Show how a cohort's nights are read, any warnings, and what training would use.

    Args:
        data: Folders of nights, or manifests.
        picture: Also write an HTML page with each night's spectrogram under its hypnogram.
        out: The file for that page. By default, inspection.html.
    """
    inspection = stgraph_kd.inspect(require_paths(data), picture=picture, out=out, **options)
    print(inspection)
    if not inspection.nights:
        raise InputError("No night can be used.")
