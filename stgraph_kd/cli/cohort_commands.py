"""The commands that read a cohort. Most of their flags come from `stgraph_kd.config`."""

import atexit
import gc
import inspect as signatures
from collections.abc import Callable
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import stgraph_kd
from stgraph_kd import InputError
from stgraph_kd.cli.shared import require_paths, show_results
from stgraph_kd.config import CompareSettings, ReadingSettings, TrainSettings, TuneSettings
from stgraph_kd.config.parsing import OBJECT_OPTIONS


def with_options[F: Callable[..., Any]](kind: type[ReadingSettings]) -> Callable[[F], F]:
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


def _training_command(function: str, kind: type[ReadingSettings]) -> Callable[..., None]:
    def command(
        *data: Annotated[Path, Parameter(help="Folders of nights, or manifests.")],
        out: Annotated[Path, Parameter(help="The run folder. The same command again resumes it.")],
        config: Annotated[
            str | None, Parameter(help="A TOML file of options, or the name of a recipe.")
        ] = None,
        **options: Any,
    ) -> None:
        show_results(_load(function)(data, out, config=config, **options), out)

    return with_options(kind)(command)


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
    """Score a run's student on people whom it has not seen.

    Args:
        run: A finished run, an .onnx file that was exported from one, or sleep-edf.
        data: Folders of scored nights, or manifests.
        out: Where the report goes. By default, under the run's evaluations/.
        four_stages: Score wake, light sleep, deep sleep and REM.
        trained_in: The run of such a file, if it was exported on another machine.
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
    """Show how a cohort's nights are read, every doubt about them, and what training would use.

    Args:
        data: Folders of nights, or manifests.
        picture: Also write one page with each night's spectrogram under its hypnogram.
        out: That page. By default, inspection.html.
    """
    found = stgraph_kd.inspect(require_paths(data), picture=picture, out=out, **options)
    print(found)
    if not found.nights:
        raise InputError("No night can be used.")
