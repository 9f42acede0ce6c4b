"""Every option, declared once. Flags, TOML keys and keyword arguments all come from here."""

import difflib
import os
import tomllib
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

from stgraph_kd.errors import InputError, reading

RECIPES = Path(__file__).parent / "recipes"


def _option(
    group: str, default: Any, help: str, *, least: float | None = None, most: float | None = None
) -> Any:
    metadata = {"group": group, "help": help, "least": least, "most": most}
    if isinstance(default, dict):
        return field(default_factory=dict, metadata=metadata)
    return field(default=default, metadata=metadata)


_data, _model, _loss, _training, _search = (
    partial(_option, group) for group in ("Data", "Models", "Loss", "Training", "Search")
)


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How a cohort is read."""

    channels: tuple[str, ...] = _data(
        (),
        "Channels, or a set: 6eeg, 4eeg+2eog, 6eeg+2eog. By default, the EEG, EOG and chin "
        "channels that all nights share.",
    )
    coding: str | None = _data(
        None, "What integer labels mean: aasm, isruc, nsrr, ucddb, or pairs such as 0=W,1=N1."
    )
    subject_pattern: str | None = _data(
        None, "A regular expression whose first group finds the subject in a file's name or path."
    )
    scorer: int = _data(1, "Which of ISRUC's two scorers gives the labels.", least=1, most=2)
    skip_bad: bool = _data(False, "Go on without the nights that cannot be read.")
    trim_wake: float | None = _data(
        None,
        "Minutes of wake to keep before and after sleep; inf keeps all. By default 30 for "
        "Sleep-EDF's cassette nights, and all elsewhere.",
        least=0,
    )
    drop_last: int = _data(
        0,
        "Epochs to drop from the end of each night, as published work on ISRUC does with 30.",
        least=0,
    )


@dataclass(frozen=True, kw_only=True)
class Settings(Reading):
    """What is trained, on what, and how."""

    student_channels: tuple[str, ...] = _data(
        (), "The channels that the student sees. By default, the teacher's."
    )
    unlabelled: tuple[str, ...] = _data(
        (), "Folders or manifests of nights on which only the teacher teaches."
    )
    test_share: float = _data(0.15, "The share of subjects kept for the test.", least=0, most=0.8)
    validation_share: float = _data(
        0.15, "The share of subjects that choose checkpoints and trials.", least=0, most=0.8
    )

    model: str = _model("stgcn", "stgcn, cnn-rnn, graphsleepnet or tinysleepnet.")
    encoder: str | None = _model(
        None, "stgcn's encoder for signals: spectrogram (the default) or cnn."
    )
    teacher_width: int | None = _model(
        None, "The teacher's width. By default, the model's own.", least=2, most=1024
    )
    student_width: int | None = _model(
        None, "The student's width. By default, the model's own.", least=2, most=1024
    )
    max_parameters: int | None = _model(
        None, "Make the student as wide as this many parameters allow.", least=1
    )
    causal: bool = _model(False, "Train a student that uses only the past, for live staging.")
    teacher_adapter: Any = _model(None, "A model of your own as the teacher.")
    student_adapter: Any = _model(None, "A model of your own as the student.")

    method: str = _loss("mutual", "mutual, scratch, kd, dkd, fitnets, nst, rkd, lsp or dml.")
    beta: float | None = _loss(
        None, "The weight of the spatial loss. Given to a study, it is not searched.", least=0
    )
    gamma: float | None = _loss(None, "The weight of the temporal loss.", least=0)
    divergence: Literal["kl", "tv", "mmd", "wasserstein"] | None = _loss(
        None, "How channel graphs are compared."
    )
    feedback: float | None = _loss(
        None, "The share of the spatial gradient that reaches the teacher.", least=0, most=1
    )
    temperature: float | None = _loss(None, "The temperature of the logit terms.", least=0.05)
    weights: dict[str, float] = _loss(
        {}, "Weights of a method's other terms, as in --weights.logit 2."
    )
    freeze_teacher: bool = _loss(False, "Do not update the teacher during distillation.")
    paper: bool = _loss(False, "Use the paper's loss and order of layers, without our changes.")

    passes: int | None = _training(
        None,
        "Passes over the training data. By default the model's own: more for a tiny cohort, "
        "fewer for a large one.",
        least=1,
    )
    sequence: int | None = _training(
        None, "Epochs in a training sequence. By default, the model's own.", least=2, most=4096
    )
    learning_rate: float | None = _training(
        None, "The peak learning rate. By default, the model's own.", least=1e-9
    )
    channel_dropout: float | None = _training(
        None,
        "The share of sequences in which the student loses channels. By default 0.5 for several "
        "montages, else 0.",
        least=0,
        most=1,
    )
    cache_teacher_encoder: bool = _training(
        True,
        "For cnn-rnn: freeze all but the last layer of the teacher's CNN during distillation, "
        "and compute it once. Off with --paper.",
    )
    mixed_precision: bool = _training(
        True, "Train CNN encoders in bfloat16 on processors that have it. Off with --paper."
    )
    seed: int = _training(0, "One seed gives one result.", least=0, most=2**31)
    device: str = _training(
        "auto", "cpu, cuda, cuda:1 and so on. By default, CUDA where there is one."
    )
    threads: int | None = _training(
        None, "Threads for each worker. By default, the cores are shared out.", least=1
    )


@dataclass(frozen=True, kw_only=True)
class TrainSettings(Settings):
    teacher: str | None = _training(None, "A run whose teacher is used, in place of training one.")
    init: str | None = _training(None, "A run whose networks are fine-tuned.")
    refit: bool = _training(
        False, "After the test, train again on all subjects and export that student."
    )


@dataclass(frozen=True, kw_only=True)
class Sharing:
    """How many trainings are spread over processes and machines."""

    workers: int | None = _search(
        None,
        "Processes on this machine. By default, one for each core, up to 4.",
        least=1,
        most=256,
    )
    storage: str | None = _search(
        None, "A postgresql:// URL through which several machines share the trials."
    )
    prune: bool = _search(True, "Stop trials that lag behind the earlier ones.")


@dataclass(frozen=True, kw_only=True)
class TuneSettings(TrainSettings, Sharing):
    trials: int = _search(10, "Trials in all, counting those that have finished before.", least=1)


@dataclass(frozen=True, kw_only=True)
class CompareSettings(Settings, Sharing):
    methods: tuple[str, ...] = _search((), "The methods to compare with scratch. By default, all.")
    folds: int = _search(5, "Folds of subjects. With 1, a single split by --test-share.", least=1)
    seeds: int = _search(3, "Trainings of each method in each fold.", least=1)
    trials: int = _search(0, "Trials that tune each method within each fold.", least=0)
    variants: dict[str, dict[str, Any]] = _search(
        {}, "Further rows: a name, and the loss options that make it."
    )


S = TypeVar("S", bound=Reading)

ADAPTERS = ("teacher_adapter", "student_adapter")
LOSS_OPTIONS = (
    "method",
    "beta",
    "gamma",
    "divergence",
    "feedback",
    "temperature",
    "weights",
    "freeze_teacher",
)
# These say where the work is done and not what it is. The URL may hold a password.
PLACE_OPTIONS = ("workers", "storage", "device", "threads")
_PATH_OPTIONS = ("data", "unlabelled", "teacher", "init")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _each_path(value: Any, base: Path) -> Any:
    if isinstance(value, list | tuple):
        return [_each_path(each, base) for each in value]
    return (
        str((base / Path(value).expanduser()).resolve())
        if isinstance(value, str | os.PathLike)
        else value
    )


def read_config(config: str | os.PathLike[str], _depth: int = 0) -> dict[str, Any]:
    """The options in a TOML file or a shipped recipe. Its paths count from its folder."""
    path = Path(config)
    if not path.is_file() and not (path := RECIPES / f"{path.stem}.toml").is_file():
        recipes = ", ".join(sorted(each.stem for each in RECIPES.glob("*.toml")))
        raise InputError(f"{config} is neither a file nor a recipe. The recipes are {recipes}.")
    with reading(path, "TOML"):
        options = {
            k.replace("-", "_"): v for k, v in tomllib.loads(path.read_text("utf-8-sig")).items()
        }
    options |= {
        key: _each_path(options[key], path.parent) for key in _PATH_OPTIONS if key in options
    }
    if "extends" not in options:
        return options
    if _depth > 8:
        raise InputError(f"{path} extends itself.")
    return read_config(path.parent / str(options.pop("extends")), _depth + 1) | options


def make_settings(kind: type[S], options: Mapping[str, Any]) -> S:
    """Check options by name, type and range."""
    import msgspec

    declared = {each.name: each for each in fields(kind)}
    values = {name: value for name, value in options.items() if value is not None}
    for name, value in values.items():
        if name not in declared:
            close = difflib.get_close_matches(name, declared, 1)
            hint = f"Did you mean {close[0]!r}?" if close else "See --help."
            raise InputError(f"There is no option {name!r} here. {hint}")
        if declared[name].default == () and isinstance(value, str | os.PathLike):
            value = [value]
        try:
            value = _each_path(value, Path()) if name in _PATH_OPTIONS else value
            values[name] = value = msgspec.convert(value, declared[name].type)
        except msgspec.ValidationError as error:
            raise InputError(f"{flag(name)}: {error}.") from None
        least, most = (declared[name].metadata[end] for end in ("least", "most"))
        if least is not None and not least <= value <= (value if most is None else most):
            bounds = f"at least {least}" if most is None else f"between {least} and {most}"
            raise InputError(f"{flag(name)} must be {bounds}, not {value}.")
    return kind(**values)


def as_options(settings: Reading) -> dict[str, Any]:
    """The settings as TOML can hold them, without those that only say where they run."""
    options = {}
    for each in fields(settings):
        value = getattr(settings, each.name)
        if (
            value is not None
            and each.name not in PLACE_OPTIONS
            and (value or each.default is not MISSING)
        ):
            options[each.name] = value.as_options() if hasattr(value, "as_options") else value
    return options
