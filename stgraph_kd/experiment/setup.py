"""Building an `Experiment` from settings. All is read and checked before anything is written."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path

import torch

from stgraph_kd.config import CompareSettings, Settings, WarmStartSettings
from stgraph_kd.config.options import NETWORK_OPTIONS
from stgraph_kd.config.parsing import Options, make_settings
from stgraph_kd.data.splits import NoUnseenSubjectsError
from stgraph_kd.experiment.channel_graphs import with_graph
from stgraph_kd.experiment.checks import check_experiment
from stgraph_kd.experiment.data import ExperimentData, prepare_data, with_splits
from stgraph_kd.experiment.defaults import Defaults
from stgraph_kd.experiment.dry_run import DryRun
from stgraph_kd.experiment.experiment import Experiment
from stgraph_kd.experiment.jobs import Role
from stgraph_kd.experiment.network_plans import (
    NetworkPlan,
    WarmStart,
    needs_one_montage,
    plan_networks,
)
from stgraph_kd.experiment.run_identity import describe_inputs, describe_settings
from stgraph_kd.experiment.trainers import SleepTrainerFactory
from stgraph_kd.io.cohorts.cohort import Cohort
from stgraph_kd.io.cohorts.history import SubjectHistory
from stgraph_kd.io.cohorts.opening import open_inputs
from stgraph_kd.progress import log
from stgraph_kd.runs import Run, load_history, open_run
from stgraph_kd.runs.folder import BEFORE_REFIT
from stgraph_kd.runs.origins import trace_tables
from stgraph_kd.training.torch_state import choose_device, training_state

# The key of the main experiment among its variants.
_MAIN = ""


@contextmanager
def set_up(
    paths: Sequence[Path], out: str | PathLike[str], settings: Settings
) -> Iterator[Experiment]:
    """Yield the experiment, with torch set up for it until the block ends."""
    device = choose_device(settings.device)
    run = Run(Path(out).absolute())
    run.check_work(describe_settings(settings))
    with training_state(device):
        try:
            experiment = _build_experiment(paths, run, settings, device, before_refit=False)
        except NoUnseenSubjectsError:
            experiment = _build_experiment(paths, run, settings, device, before_refit=True)
            log.info("The earlier run's refit has seen these subjects, so we start from before it.")
        run.check_work(describe_inputs(experiment))
        for variant in (experiment, *experiment.variants.values()):
            check_experiment(variant)
        torch.set_num_threads(SleepTrainerFactory(experiment).threads)
        yield experiment


def _build_experiment(
    paths: Sequence[Path], run: Run, settings: Settings, device: torch.device, *, before_refit: bool
) -> Experiment:
    """Read and split the nights, plan the networks, and return the experiment with its variants.

    With `before_refit`, a warm start takes the earlier run's networks from before their refit.
    """
    defaults = Defaults.for_run(run, paper=settings.paper)
    start, earlier = _load_warm_start(settings, before_refit)
    variants = {_MAIN: settings} | _variants_with_own_networks(settings)
    one_montage = any(needs_one_montage(variant, start) for variant in variants.values())
    inputs = open_inputs(
        paths,
        settings,
        unlabelled=settings.unlabelled,
        earlier=earlier,
        external=settings,
        unscored_too=bool(settings.teacher_adapter and settings.teacher_adapter.pretrained),
        trace=trace_tables,
    )
    _choose_channels(inputs.labelled, settings, start, one_montage)
    pairs = {
        name: plan_networks(variant, start, inputs.labelled, defaults.detects_artefacts)
        for name, variant in variants.items()
    }
    plans = [plan for pair in pairs.values() for plan in pair]
    data = prepare_data(paths, inputs, settings, plans, one_montage=one_montage)
    if run.splits:  # A run keeps its splits, even if its nights have moved to other folders.
        data = with_splits(data, run.splits)

    experiments = {}
    for name, variant in variants.items():
        teacher, student, dry_run = _finish_plans(variant, defaults, data, *pairs[name])
        experiments[name] = Experiment(
            settings=variant,
            defaults=defaults,
            data=data,
            teacher=teacher,
            student=student,
            dry_run=dry_run,
            run=run,
            device=device,
        )
    main = experiments.pop(_MAIN)
    return replace(main, variants=experiments)


def _variants_with_own_networks(settings: Settings) -> dict[str, Settings]:
    """Return the settings, by name, of each compared variant that changes a network option."""
    if not isinstance(settings, CompareSettings):
        return {}
    variants: dict[str, Settings] = {}
    for name, changes in settings.variants.items():
        options: Options = {key: changes[key] for key in NETWORK_OPTIONS if key in changes}
        if options:
            checked = make_settings(CompareSettings, options)
            variants[name] = replace(settings, **{key: getattr(checked, key) for key in options})
    return variants


def _finish_plans(
    settings: Settings,
    defaults: Defaults,
    data: ExperimentData,
    teacher: NetworkPlan,
    student: NetworkPlan,
) -> tuple[NetworkPlan, NetworkPlan, DryRun]:
    """Return both networks' build plans with their channel graphs added, and their dry run.

    The dry run tries both untrained networks on a training night.
    """
    example = data.nights_of(data.splits[0].train)[0]
    transform = settings.transform and settings.transform.function
    teacher = with_graph(teacher, settings.neighbours, transform, example)
    student = with_graph(student, settings.neighbours, transform, example)
    dry_run = DryRun.from_plans(teacher, student, example, defaults.allows_graph_head)
    return teacher, student, dry_run


def _load_warm_start(settings: Settings, before_refit: bool) -> tuple[WarmStart, SubjectHistory]:
    """Return the weight files of `--init` and `--teacher`, and the subjects that they have seen."""

    def run_and_subfolder(path: str) -> tuple[Run, str]:
        run = open_run(path)
        can_go_back = before_refit and (run.path / BEFORE_REFIT / "seen.json").exists()
        return run, BEFORE_REFIT if can_go_back else ""

    weights: dict[Role, Path] = {}
    history = SubjectHistory()
    if not isinstance(settings, WarmStartSettings):
        return WarmStart(weights), history
    if settings.init:
        run, folder = run_and_subfolder(settings.init)
        weights["student"] = run.file(f"{folder}student.safetensors")
        teacher = run.path / f"{folder}teacher.safetensors"
        if teacher.exists():
            weights["teacher"] = teacher
        history = load_history(run, folder)
    if settings.teacher:
        run, folder = run_and_subfolder(settings.teacher)
        weights["teacher"] = run.file(f"{folder}teacher.safetensors")
        history = history.merged_with(load_history(run, folder))
    return WarmStart(weights, teacher_is_trained=bool(settings.teacher)), history


def _choose_channels(
    cohort: Cohort, settings: Settings, start: WarmStart, one_montage: bool
) -> None:
    """Set the cohort's channels: those asked for, those an earlier teacher needs, or defaults."""
    if not cohort.nights:
        cohort.report_problems()
    requests = settings.channels
    earlier_teacher = start.spec("teacher")
    if not requests and earlier_teacher and (one_montage or start.teacher_is_trained):
        requests = earlier_teacher.channels
    cohort.choose_channels(requests, one_montage=one_montage)
