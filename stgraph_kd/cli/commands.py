"""The commands that declare all of their flags here, and take none from `stgraph_kd.config`."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import stgraph_kd
from stgraph_kd.cli.shared import import_workflow, require_paths, show_results, stop_for_failures
from stgraph_kd.errors import pluralise

Names = Annotated[tuple[str, ...], Parameter(consume_multiple=True)]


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
    """Stage recordings, and write a hypnogram and sleep statistics for each.

    Args:
        model: A run folder, an exported .onnx file, or a packaged student: sleep-edf[-live].
        files: Recordings, nights of precomputed features, or folders of them.
        out: The folder that gets a CSV file for each night and a table of sleep statistics.
        channels: Map the model's channels to the recordings' labels, as in 'C3-M2=EEG 1'.
        edf: Also write EDF+ annotations.
        picture: Also draw the hypnogram and the probabilities.
        lights_off: A clock time, or seconds from the start. By default, read from the annotations.
        lights_on: The end of the time in bed, in the same form as --lights-off.
        four_stages: Report wake, light sleep, deep sleep and REM, as wearables do.
        teacher: Stage with the run's teacher, on all of its channels.
    """
    staged = import_workflow("stage")(
        model,
        require_paths(files, model),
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
    if staged.written and staged.about:
        print(f"\n{staged.about}")
    stop_for_failures(staged.failed, len(staged.written), "were not staged")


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
        hypnograms: Files, folders, or manifests with a column hypnogram.
        out: A CSV file for the whole table. The main columns are printed in any case.
        coding: What integer labels mean: aasm, isruc, nsrr, ucddb, or pairs such as 0=W,1=N1.
        lights_off: A clock time, or seconds from the start. By default, each night's own time.
        lights_on: The end of the time in bed, in the same form as --lights-off.
        four_stages: Report wake, light sleep, deep sleep and REM, as wearables do.
    """
    table = stgraph_kd.statistics(
        require_paths(hypnograms),
        out,
        coding=coding,
        lights_off=lights_off,
        lights_on=lights_on,
        four_stages=four_stages,
    )
    if table.nights:
        hint = f"All columns: {out}" if out else "--out TABLE.csv writes all columns."
        print(f"{table}\n\nTimes are in minutes. {hint}")
    stop_for_failures(table.failed, len(table.nights), "could not be read")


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
        run: A finished run, sleep-edf or sleep-edf-live.
        out: An .onnx or .c file. Reference input and output, or the header, is written beside it.
        rate: The device's sampling rate in Hz, which C needs.
        int8: Quantise the learned matrices to eight bits.
        trial: Export this trial's student from the Pareto front of a study of student_width.
    """
    print(*stgraph_kd.export(run, out, rate=rate, int8=int8, trial=trial), sep="\n")


def report(run: Path, /) -> None:
    """Write a run's report, tables and figure files again, and print its summary.

    Args:
        run: A finished run or evaluation, of any version.
    """
    from stgraph_kd.report import write
    from stgraph_kd.runs import open_run

    write(run)
    show_results(open_run(run).results, run)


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
        subjects: The number of subjects, each with one night.
        hours: The length of a night in hours.
        channels: Channels or channel sets.
        sfreq: The sampling rate in Hz.
        layout: How the files are named and arranged.
        seed: The random seed. Another seed gives other subjects.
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
    print(f"Simulated {pluralise(subjects, 'night')} in {folder}.")


def cache(*, clear: bool = False) -> None:
    """Show the folder and size of the cache of preprocessed nights. STGRAPH_KD_CACHE moves it.

    Args:
        clear: Empty the cache. Everything in it can be computed again.
    """
    from stgraph_kd.cache import cache_files, cache_folder, clear_cache

    if clear:
        clear_cache()
    megabytes = sum(path.stat().st_size for path in cache_files()) / 1e6
    print(f"{cache_folder()}: {megabytes:,.1f} MB")
