"""All that is settled before training: the nights, the splits, the networks and the folder."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import torch
import xxhash

from stgraph_kd.cache import file_digest
from stgraph_kd.config import ADAPTERS, Settings, as_options, make_settings, read_config
from stgraph_kd.data.fronts import front_for
from stgraph_kd.data.prepare import PreparedNight, prepare
from stgraph_kd.data.splits import Split, split_subjects
from stgraph_kd.errors import InputError, listing
from stgraph_kd.io.channels import channel_names, split_request
from stgraph_kd.io.cohorts.cohort import survey
from stgraph_kd.io.cohorts.discovery import Data, as_paths
from stgraph_kd.models import Adapter
from stgraph_kd.models.catalogue import read_spec
from stgraph_kd.runs import Run, Seen, open_run
from stgraph_kd.runs.seen import Sighting
from stgraph_kd.workflows.design import Design, inherited_design, kind_of, new_design

S = TypeVar("S", bound=Settings)
_DROPOUT_FOR_SEVERAL_MONTAGES = 0.5


def settle(
    kind: type[S], data: Data | None, config: str | PathLike[str] | None, options: Mapping[str, Any]
) -> tuple[list[Path], S]:
    """The data and the checked settings of a call. Options win over the config file."""
    merged = read_config(config) if config else {}
    paths = as_paths(data or merged.get("data", ()))
    if not paths:
        raise InputError("Name the data: a folder of nights, or a manifest.")
    merged = {key: value for key, value in merged.items() if key != "data"} | dict(options)
    merged |= {key: Adapter.of(merged[key]) for key in ADAPTERS if merged.get(key) is not None}
    return paths, make_settings(kind, merged)


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name):
        raise InputError(f"--device takes cpu, cuda or cuda:N, not {name!r}.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"This torch finds no {name}. Use --device cpu.")
    return device


def sighting(night: PreparedNight) -> Sighting:
    return Sighting(night.subject, night.source.scope, night.content)


@dataclass(frozen=True)
class Experiment:
    command: str
    data: list[Path]
    settings: Settings
    run: Run
    nights: list[PreparedNight]
    unlabelled: list[PreparedNight]
    #: For each channel, how it was asked for.
    requests: dict[str, str]
    teacher: Design
    student: Design
    splits: list[Split]
    inherited: Seen

    @property
    def several_montages(self) -> bool:
        return len({frozenset(night.channels) for night in self.nights}) > 1

    @property
    def channel_dropout(self) -> float:
        if self.settings.channel_dropout is not None:
            return self.settings.channel_dropout
        return _DROPOUT_FOR_SEVERAL_MONTAGES if self.several_montages else 0.0

    def of(self, subjects: Collection[str]) -> list[PreparedNight]:
        return [night for night in self.nights if night.subject in subjects]

    def unlabelled_beside(self, train: Collection[str]) -> list[PreparedNight]:
        """The unlabelled nights that are new, and that belong to nobody held out.

        A name is matched in any cohort, and within a file's name where nothing else names the
        subject: losing an unlabelled night costs little, and a leak costs the result.
        """
        held = [night for night in self.nights if night.subject not in train]
        names = {sighting(night).person[1].lower() for night in held}
        held_contents = {night.content for night in held}
        names |= {
            sighting(n).person[1].lower() for n in self.unlabelled if n.content in held_contents
        }
        inside = re.compile(rf"(?<![a-z0-9])(?:{'|'.join(map(re.escape, names))})(?![0-9])")
        known = {night.content for night in self.nights}
        return [
            night
            for night in self.unlabelled
            if night.content not in known
            and sighting(night).person[1].lower() not in names
            and not (
                names and night.source.file_is_subject and inside.search(night.subject.lower())
            )
        ]

    @property
    def work(self) -> dict[str, Any]:
        """What must be the same for a command to go on in this folder."""
        nights = {
            f"{night.source.recording.name} of {night.subject}{mark}": xxhash.xxh3_64_hexdigest(
                repr((night.content, night.kept, night.channels)).encode() + night.stages.tobytes()
            )
            for mark, group in (("", self.nights), (", unlabelled", self.unlabelled))
            for night in group
        }
        starts = {
            f"the earlier {role}": design.weights and file_digest(design.weights)
            for role, design in (("teacher", self.teacher), ("student", self.student))
        }
        return _settings_work(self.command, self.settings) | starts | {"nights": nights}


def _settings_work(command: str, settings: Settings) -> dict[str, Any]:
    # Data is known by its content and may move. A study may be given more trials.
    free = {"unlabelled", "teacher", "init", "workers", "storage", "device", "threads"}
    free |= {"trials"} if command == "tune" else set()
    options = dict.fromkeys(vars(settings)) | as_options(settings)
    storage = (getattr(settings, "storage", None) or "the run folder").partition(":")[0]
    return {"command": command, "storage": storage} | {
        k: v for k, v in options.items() if k not in free
    }


def _designs(
    settings: Settings, earlier: Mapping[str, Path], channels: tuple[str, ...], features: int | None
) -> tuple[Design, Design]:
    def design(role: str, channels: tuple[str, ...]) -> Design:
        if role not in earlier:
            return new_design(role, settings, channels, features)
        exact = role == "teacher" and bool(getattr(settings, "teacher", None))
        return inherited_design(role, earlier[role], settings, channels, features, exact=exact)

    teacher = design("teacher", channels)
    own = channel_names(settings.student_channels)
    if not own and len(earlier) == 2:
        # A student that saw a part of its teacher's channels goes on with that part.
        before = {role: set(read_spec(path).channels) for role, path in earlier.items()}
        if before["student"] < before["teacher"] and before["student"] <= set(channels):
            own = read_spec(earlier["student"]).channels
    spelt = {name.lower(): name for name in channels}
    if missing := [name for name in own if name.lower() not in spelt]:
        raise InputError(
            f"The student's {listing(missing)} is not among the teacher's {listing(channels)}. "
            "Add it to --channels."
        )
    student = design(
        "student",
        tuple(dict.fromkeys(spelt[name.lower()] for name in own)) or teacher.spec.channels,
    )
    if settings.max_parameters and student.parameters > settings.max_parameters:
        raise InputError(
            f"This student has {student.parameters} parameters, which is over --max-parameters."
        )
    if settings.channel_dropout and student.kind.FIXED_MONTAGE:
        raise InputError(
            f"{student.spec.model} has a fixed montage. Use --channel-dropout with stgcn."
        )
    return teacher, student


def _earlier(settings: Settings) -> tuple[dict[str, Path], Seen]:
    weights = {}
    seen = Seen()
    if init := getattr(settings, "init", None):
        run = open_run(init)
        weights["student"] = run.file("student.safetensors")
        if (run.path / "teacher.safetensors").exists():
            weights["teacher"] = run.file("teacher.safetensors")
        seen = Seen.of(run)
    if teacher := getattr(settings, "teacher", None):
        weights["teacher"] = open_run(teacher).file("teacher.safetensors")
        seen = seen.plus(Seen.of(open_run(teacher)).sightings)
    return weights, seen


def set_up(
    command: str, data: Sequence[Path], out: str | PathLike[str], settings: Settings
) -> Experiment:
    """Read and check everything. Nothing is written to `out` yet."""
    run = Run(Path(out).absolute())
    run.check(_settings_work(command, settings))
    choose_device(settings.device)
    earlier, inherited = _earlier(settings)
    specs = {role: read_spec(path) for role, path in earlier.items()}
    models = [
        specs[role].model
        if role in specs
        else "adapter"
        if getattr(settings, f"{role}_adapter")
        else settings.model
        for role in ("teacher", "student")
    ]
    fixed = any(kind_of(model).FIXED_MONTAGE for model in models)

    found = survey(data, settings)
    if not found.entries:
        found.settle()
    keeps_channels = "teacher" in specs and (fixed or getattr(settings, "teacher", None))
    found.choose_channels(
        settings.channels or (specs["teacher"].channels if keeps_channels else ()),
        one_montage=fixed,
    )
    opened = found.entries[0].night.features
    features = opened.shape[2] if opened else None
    teacher, student = _designs(settings, earlier, found.all_channels, features)
    fronts = [front_for(name) for name in dict.fromkeys((teacher.spec.front, student.spec.front))]
    nights = prepare(found, fronts)
    if blind := {
        n.source.cohort for n in nights if not set(n.channels) & set(student.spec.channels)
    }:
        raise InputError(
            f"{listing(blind)} has none of the student's channels. Add one to --student-channels."
        )
    requests = {split_request(r)[0]: r for each in found.channels.values() for r in each}

    unlabelled: list[PreparedNight] = []
    if settings.unlabelled:
        more = survey(settings.unlabelled, settings, labelled=False)
        if {e.night.features.shape[2] if e.night.features else None for e in more.entries} - {
            features
        }:
            raise InputError(
                "The unlabelled nights hold other signals or features than the labelled ones."
            )
        more.choose_channels(
            list(requests.values()), one_montage=fixed, some=len(found.channels) > 1
        )
        unlabelled = prepare(more, fronts)

    splits = split_subjects(
        {night.subject: night.source.cohort for night in nights},
        seed=settings.seed,
        test_share=settings.test_share,
        validation_share=settings.validation_share,
        folds=getattr(settings, "folds", 1),
        seen=inherited.among(map(sighting, nights)),
    )
    # The order of files must not change a result.
    nights.sort(key=lambda night: (night.subject, night.source.recording.name, night.content))
    paths = [path.resolve() for path in data]
    experiment = Experiment(
        command,
        paths,
        settings,
        run,
        nights,
        unlabelled,
        requests,
        teacher,
        student,
        splits,
        inherited,
    )
    run.check(experiment.work)
    return experiment
