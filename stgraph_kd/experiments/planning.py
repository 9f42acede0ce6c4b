"""From a call to an `Experiment`. Everything is read and checked before anything is written."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from stgraph_kd.config import (
    CompareSettings,
    Inheritance,
    LossSettings,
    Settings,
    Sharing,
    TrainSettings,
    TuneSettings,
)
from stgraph_kd.config.parsing import (
    UNSTORED_OPTIONS,
    WINNER,
    Options,
    as_options,
    flag,
    make_settings,
    override,
    read_config,
)
from stgraph_kd.data.prepare import PreparedNight, prepare
from stgraph_kd.data.preprocessing import Spectrogram, make_preprocessing
from stgraph_kd.data.splits import NobodyUnseenError, Split, split_subjects
from stgraph_kd.errors import InputError, listing
from stgraph_kd.experiments.design import Design, Role, Start, design_networks, needs_one_montage
from stgraph_kd.experiments.experiment import Experiment
from stgraph_kd.experiments.graphs import NamedTransform, with_graph
from stgraph_kd.experiments.parallel import thread_count, worker_count
from stgraph_kd.experiments.probing import find_usable_terms, staged_by
from stgraph_kd.experiments.refusals import check_experiment
from stgraph_kd.io.cohorts.cohort import Cohort
from stgraph_kd.io.cohorts.discovery import Data, as_paths
from stgraph_kd.io.cohorts.history import History
from stgraph_kd.io.cohorts.opening import open_inputs
from stgraph_kd.io.cohorts.source import Part
from stgraph_kd.models import Adapter
from stgraph_kd.models.catalogue import DEFAULT_MODEL
from stgraph_kd.progress import log
from stgraph_kd.runs import Run, load_history, open_run
from stgraph_kd.runs.folder import BEFORE_REFIT
from stgraph_kd.runs.origins import trace_tables
from stgraph_kd.training.torch_state import choose_device, training_state

Preparation = Callable[[Cohort], list[PreparedNight]]
_OBJECTS = {
    "teacher_adapter": Adapter.of,
    "student_adapter": Adapter.of,
    "transform": NamedTransform.of,
}


def read_call[S: Settings](
    kind: type[S],
    data: Data | None,
    config: str | PathLike[str] | None,
    options: Mapping[str, Any],
    defaults: Options | None = None,
) -> tuple[list[Path], S]:
    """The data and the checked settings of a call. Options win over the config file."""
    from_file = (defaults or {}) | (read_config(config) if config else {})
    winner = from_file.pop(WINNER, None)
    if kind is TrainSettings:
        from_file = _for_training(from_file, winner)
    elif kind is CompareSettings and "refit" in from_file:
        from_file = _for_comparison(from_file)
    data_in_file = from_file.pop("data", ())
    paths = as_paths(data or data_in_file)
    if not paths:
        raise InputError("Name the data: a folder of nights, or a manifest.")
    merged = override(from_file, options)
    for name, make in _OBJECTS.items():
        if merged.get(name) is not None:
            merged[name] = make(merged[name])
    return paths, make_settings(kind, merged)


def _for_comparison(config: Options) -> Options:
    """A run's own config. Its winner is left out, since people who will be tested chose it."""
    if inherited := [flag(each.name) for each in fields(Inheritance) if config.get(each.name)]:
        raise InputError(
            f"This config's run was given {listing(inherited)}. A comparison trains every network "
            "anew in each fold, so take that line out of a copy of the file."
        )
    of_one_run = {"refit", "trials", "trial_passes", "space"}
    return {name: value for name, value in config.items() if name not in of_one_run}


def _for_training(config: Options, winner: object) -> Options:
    """A finished study's config, as that of its winner."""
    of_search = {each.name for each in fields(TuneSettings)} - set(vars(TrainSettings()))
    if "folds" in config:
        raise InputError("This config is a comparison's. Give it to compare.")
    if not isinstance(winner, dict):
        if found := sorted(of_search & config.keys()):
            raise InputError(
                f"This config is a study's, with {listing(found)}, and has no [{WINNER}]. Give it "
                "to tune. A finished study's results.json has the winning weights as knobs."
            )
        return config
    if "method" in winner:
        of_search |= {each.name for each in fields(LossSettings)} - {"paper"} | {"teachers"}
    if winner.get("method") == "scratch":
        of_search.add("teacher")
    return {name: value for name, value in config.items() if name not in of_search} | winner


@contextmanager
def open_experiment(
    command: str, data: Sequence[Path], out: str | PathLike[str], settings: Settings
) -> Iterator[Experiment]:
    """The experiment, with torch set up for it until the block ends."""
    device = choose_device(settings.device)
    with training_state(device):
        plan = partial(_plan, command, data, Run(Path(out).absolute()), settings, device)
        try:
            experiment = plan(before_refit=False)
        except NobodyUnseenError:
            experiment = plan(before_refit=True)
            log.info("The earlier run's refit has seen these subjects, so we start from before it.")
        torch.set_num_threads(thread_count(experiment))
        yield experiment


def describe_work(command: str, settings: Settings, run: Run) -> Options:
    """The settings that must be the same for a command to resume in a folder."""
    # Data, earlier weights and graphs are known by their content. A study may get more trials,
    # and a comparison another baseline.
    free = {
        "unlabelled",
        "teacher_outputs",
        "teacher",
        "init",
        "neighbours",
        "baseline",
        *UNSTORED_OPTIONS,
    }
    free.add("trust_labels")  # It only changes which nights there are.
    if run.first_format < 3 and not run.record["work"].get("channels"):
        # Its default may have been another. The nights' own hashes hold their channels too.
        free.add("channels")
    if command == "tune":
        free.add("trials")
    options = dict.fromkeys(vars(settings)) | as_options(settings)
    options["model"] = settings.model or DEFAULT_MODEL
    options["consensus"] = settings.consensus or None  # Earlier formats have no such option.
    storage = settings.storage if isinstance(settings, Sharing) else None
    return {
        "command": command,
        "storage": (storage or "the run folder").partition(":")[0],
        **{name: value for name, value in options.items() if name not in free},
    }


def _plan(
    command: str,
    data: Sequence[Path],
    run: Run,
    settings: Settings,
    device: torch.device,
    *,
    before_refit: bool,
) -> Experiment:
    run.check(describe_work(command, settings, run))
    inheritance = settings if isinstance(settings, Inheritance) else Inheritance()
    start, earlier = _inherit(inheritance, before_refit)
    start = replace(start, first_format=run.first_format)
    one_montage = needs_one_montage(settings, start)
    has_trained_model = bool(settings.teacher_adapter and settings.teacher_adapter.pretrained)
    cohort, unscored, history, inherited, outside_name = open_inputs(
        data,
        settings,
        unlabelled=settings.unlabelled,
        earlier=earlier,
        outside=settings,
        unscored_too=has_trained_model,
        trace=trace_tables,
    )
    _choose_channels(cohort, settings, start, one_montage)
    teacher, student = design_networks(
        settings, start, cohort.all_channels, cohort.features, cohort.companion_channels
    )

    prepare_for_both = _preparation(teacher, student)
    nights = prepare_for_both(cohort)
    # The order of files must not change a result.
    nights.sort(key=lambda night: (night.subject, night.source.recording.name, night.content))
    _check_student_sees_all(student, nights)
    unlabelled = _prepare_unlabelled(unscored, cohort, prepare_for_both, one_montage)
    if any(night.is_scored for night in nights):
        unlabelled = [night for night in nights if not night.is_scored] + unlabelled
        nights = [night for night in nights if night.is_scored]
    else:
        if any(night.outside is None for night in nights):
            _check_has_stager(nights, has_trained_model)
            nights = staged_by(teacher, nights)
            outside_name = outside_name or "the teacher"
        if any(night.by_scorer.any() for night in nights):
            outside_name += ", as corrected"
        nights = [night.judged_by_outside() for night in nights]
    splits = _draw_splits(nights, settings, inherited)

    example = next(night for night in nights if night.subject in splits[0].train)
    transform = settings.transform and settings.transform.function
    teacher = with_graph(teacher, settings.neighbours, transform, example)
    student = with_graph(student, settings.neighbours, transform, example)
    may_have_head = start.has_current_defaults and not settings.paper
    unusable, has_graph_head = find_usable_terms(teacher, student, example, may_have_head)
    experiment = Experiment(
        command=command,
        data=[path.resolve() for path in data],
        settings=settings,
        run=run,
        nights=nights,
        unlabelled=unlabelled,
        requests=cohort.requests,
        teacher=teacher,
        student=student,
        unusable=unusable,
        has_graph_head=has_graph_head,
        outside_name=outside_name,
        splits=splits,
        history=history,
        device=device,
        workers=worker_count(settings, device) if isinstance(settings, Sharing) else 1,
        has_current_defaults=start.has_current_defaults,
        doubts=tuple(cohort.notes + unscored.notes),
    )
    run.check(experiment.fingerprint)
    experiment = replace(experiment, splits=_kept_splits(experiment))
    check_experiment(experiment)
    return experiment


def _check_has_stager(nights: Sequence[PreparedNight], has_trained_model: bool) -> None:
    if not has_trained_model:
        names = (night.source.name for night in nights if night.outside is None)
        raise InputError(
            f"{listing(names, 3)}: only scattered epochs are scored, and those are no test set. To "
            "learn from a scorer's corrections, keep them in the stager's whole tables, and give "
            "those as --teacher-outputs. If the epochs were drawn at random, give --trust-labels."
        )


def _draw_splits(
    nights: Sequence[PreparedNight], settings: Settings, inherited: Mapping[str, Part]
) -> list[Split]:
    return split_subjects(
        {night.subject: night.source.cohort for night in nights},
        seed=settings.seed,
        test_share=settings.test_share,
        validation_share=settings.validation_share,
        folds=settings.folds if isinstance(settings, CompareSettings) else 1,
        listed={night.subject: night.source.part for night in nights if night.source.part},
        inherited=inherited,
    )


def _kept_splits(experiment: Experiment) -> list[Split]:
    """A run keeps the splits that it began with, however its nights are now put into folders."""
    run = experiment.run
    if stored := run.splits:
        return [Split(**{part: tuple(names) for part, names in each.items()}) for each in stored]
    if (run.path / "config.toml").exists():
        before = read_config(run.path / "config.toml")["data"]
        if [Path(path).name for path in before] != [path.name for path in experiment.data]:
            raise InputError(f"{run.path} was begun on {listing(before)}. Name the data as then.")
    return experiment.splits


def _inherit(settings: Inheritance, before_refit: bool) -> tuple[Start, History]:
    def opened(path: str) -> tuple[Run, str]:
        run = open_run(path)
        can_go_back = before_refit and (run.path / BEFORE_REFIT / "seen.json").exists()
        return run, BEFORE_REFIT if can_go_back else ""

    weights: dict[Role, Path] = {}
    history = History()
    if settings.init:
        run, folder = opened(settings.init)
        weights["student"] = run.file(f"{folder}student.safetensors")
        if (teacher := run.path / f"{folder}teacher.safetensors").exists():
            weights["teacher"] = teacher
        history = load_history(run, folder)
    if settings.teacher:
        run, folder = opened(settings.teacher)
        weights["teacher"] = run.file(f"{folder}teacher.safetensors")
        history = history.plus(load_history(run, folder))
    return Start(weights, teacher_is_trained=bool(settings.teacher)), history


def _choose_channels(cohort: Cohort, settings: Settings, start: Start, one_montage: bool) -> None:
    if not cohort.nights:
        cohort.report_problems()
    requests = settings.channels
    earlier_teacher = start.spec("teacher")
    if not requests and earlier_teacher and (one_montage or start.teacher_is_trained):
        requests = earlier_teacher.channels
    cohort.choose_channels(requests, one_montage=one_montage)


def _preparation(*designs: Design) -> Preparation:
    specs = [design.spec for design in designs]
    names = [spec.front for spec in specs]
    names += [Spectrogram.name for spec in specs if spec.detects_artefacts]
    return partial(
        prepare,
        preprocessings=[make_preprocessing(name) for name in dict.fromkeys(names)],
        screens=any(spec.screens for spec in specs),
    )


def _prepare_unlabelled(
    cohort: Cohort, labelled: Cohort, prepare_nights: Preparation, one_montage: bool
) -> list[PreparedNight]:
    if cohort.nights and cohort.features != labelled.features:
        raise InputError(
            "The unlabelled nights hold other signals or features than the labelled ones."
        )
    requests = list(labelled.requests.values())
    cohort.choose_channels(requests, one_montage=one_montage, some=len(labelled.channels) > 1)
    return prepare_nights(cohort)


def _check_student_sees_all(student: Design, nights: Sequence[PreparedNight]) -> None:
    channels = set(student.spec.channels)
    if blind := {night.source.cohort for night in nights if channels.isdisjoint(night.channels)}:
        raise InputError(
            f"{listing(blind)} has none of the student's channels. Add one to --student-channels."
        )
