"""The declaration of every option, from which the flags, TOML keys and keywords are made.

Options are grouped in small classes, so that a function can ask for only the group that it reads. A
command's settings inherit from all of its groups, so flags and keys need no prefixes.
"""

import inspect
import math
import re
import textwrap
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, ClassVar, Literal

#: The options in which a row of a comparison may differ, in addition to the loss options.
NETWORK_OPTIONS = (
    "model", "encoder", "teacher_width", "student_width", "max_parameters", "student_channels",
    "neighbours", "causal",
)  # fmt: skip


def _option(
    group: str, default: Any, help: str, *, least: float | None = None, most: float | None = None
) -> Any:
    """Return a dataclass field with its help text, its group in `--help`, and inclusive bounds."""
    metadata = {"group": group, "help": help, "least": least, "most": most}
    if isinstance(default, dict):
        return field(default_factory=dict, metadata=metadata)
    return field(default=default, metadata=metadata)


def _document_options[S](settings_class: type[S]) -> type[S]:
    """Append each option's help text to the class's docstring, as its `Args` section."""
    lines = [inspect.cleandoc(settings_class.__doc__ or ""), "", "Args:"]
    for option in fields(settings_class):  # type: ignore[arg-type]
        text = re.sub(r"--([a-z-]+)(?:\.(\w+))?", _as_keyword, option.metadata["help"])
        entry = f"    {option.name}: {text}"
        lines += textwrap.wrap(entry, 96, subsequent_indent=" " * 8, break_on_hyphens=False)
    settings_class.__doc__ = "\n".join(lines)
    return settings_class


def _as_keyword(flag: re.Match[str]) -> str:
    """Return a flag as Python spells it: `--weights.logit` becomes `weights['logit']`."""
    name = flag[1].replace("-", "_")
    return f"`{name}[{flag[2]!r}]`" if flag[2] else f"`{name}`"


_data = partial(_option, "Data")
_model = partial(_option, "Models")
_loss = partial(_option, "Loss")
_training = partial(_option, "Training")
_search = partial(_option, "Search")


@_document_options
@dataclass(frozen=True, kw_only=True)
class ReadingSettings:
    """Options for reading a cohort: its channels, labels and subjects."""

    channels: tuple[str, ...] = _data(
        (),
        "The channels to read, by name or as a set (6eeg, 4eeg+2eog or 6eeg+2eog). By default, "
        "the EEG, EOG and chin channels that all nights share.",
    )
    coding: str | None = _data(
        None, "What integer labels mean: aasm, isruc, nsrr, ucddb, or pairs such as 0=W,1=N1."
    )
    subject_pattern: str | None = _data(
        None, "A regular expression whose first group finds the subject in a file's name or path."
    )
    scorer: int = _data(1, "Which of ISRUC's two scorers gives the labels.", least=1, most=2)
    consensus: bool = _data(
        False,
        "Where a night has several scorers, train on their shares of the votes as soft labels, "
        "and score against their majority.",
    )
    skip_bad: bool = _data(False, "Skip the nights that cannot be used, instead of stopping.")
    trust_labels: bool = _data(
        False,
        "Keep nights whose labels do not seem to fit their signal, and accept a hypnogram of a "
        "few scattered epochs as test labels.",
    )
    trim_wake: float | None = _data(
        None,
        "The minutes of wake to keep before and after sleep; inf keeps all. By default 30 for "
        "Sleep-EDF's cassette nights, and all for other nights.",
        least=0,
        most=math.inf,
    )
    drop_last: int = _data(
        0,
        "The number of epochs to drop from the end of each night. Published work on ISRUC drops "
        "30.",
        least=0,
    )


@_document_options
@dataclass(frozen=True, kw_only=True)
class SplitSettings:
    """Options that divide the subjects into training, validation and test sets."""

    unlabelled: tuple[str, ...] = _data(
        (), "Unscored nights, which the teacher labels for the student (semi-supervised)."
    )
    test_share: float = _data(
        0.15, "The share of subjects held out for the test.", least=0, most=0.8
    )
    validation_share: float = _data(
        0.15,
        "The share of subjects held out for validation, which chooses checkpoints and trials.",
        least=0,
        most=0.8,
    )
    seed: int = _training(
        0, "The random seed. The same seed gives the same result.", least=0, most=2**31
    )


@_document_options
@dataclass(frozen=True, kw_only=True)
class ExternalTeacherSettings:
    """Options for learning from another stager's pseudo-labels, in place of a scorer's labels."""

    teacher_outputs: tuple[str, ...] = _data(
        (),
        "Folders of another stager's probabilities or stages (pseudo-labels), with a file for "
        "each night. The nights then need no hypnogram. Several folders are averaged, and a "
        "scorer's corrections in the files are used.",
    )
    pretrained: Literal["yasa"] | None = _data(
        None,
        "Compute pseudo-labels with YASA, so that the nights need no hypnogram. This needs the "
        "extra 'yasa'.",
    )


@dataclass(frozen=True, kw_only=True)
class _PaperSetting:
    paper: bool = _loss(False, "Use the paper's loss and order of layers, without our changes.")


@_document_options
@dataclass(frozen=True, kw_only=True)
class ModelSettings(_PaperSetting):
    """Options for the architecture, size and channels of the teacher and the student."""

    model: str | None = _model(
        None,
        "The architecture. One of stgcn (the default), cnn-rnn, graphsleepnet, tinysleepnet "
        "and bstt.",
    )
    student_channels: tuple[str, ...] = _data(
        (),
        "The channels that the student reads. By default the headband's, if a manifest joins one "
        "to the nights, and otherwise the teacher's.",
    )
    neighbours: int | None = _model(
        None,
        "Join each channel only to this many nearest channels. By default 8 in a montage of more "
        "than 32 channels, while a smaller montage gets a complete graph.",
        least=1,
    )
    sequence: int | None = _training(
        None,
        "The number of epochs in a training sequence. The default depends on the model.",
        least=2,
        most=4096,
    )
    encoder: str | None = _model(
        None,
        "How stgcn encodes an epoch's signal. One of spectrogram (the default), which reads power "
        "relative to the night's background; absolute, which reads absolute power and so is tied "
        "to one amplifier; and cnn.",
    )
    teacher_width: int | None = _model(
        None,
        "The teacher's number of hidden features. The default depends on the model.",
        least=2,
        most=1024,
    )
    student_width: int | None = _model(
        None,
        "The student's number of hidden features. The default depends on the model.",
        least=2,
        most=1024,
    )
    max_parameters: int | None = _model(
        None, "Make the student as wide as this many parameters allow.", least=1
    )
    causal: bool = _model(
        False, "Make the student use only the past, as real-time staging and C export need."
    )
    teacher_adapter: Any = _model(None, "An Adapter with a model of your own as the teacher.")
    student_adapter: Any = _model(None, "An Adapter with a model of your own as the student.")


@_document_options
@dataclass(frozen=True, kw_only=True)
class LossSettings(_PaperSetting):
    """Options for the distillation method and its loss weights."""

    method: str = _loss(
        "mutual",
        "The distillation method. One of mutual, kd, dkd, fitnets, nst, rkd, lsp and dml; "
        "scratch for no teacher; or your own as module:Class.",
    )
    beta: float | None = _loss(
        None,
        "The weight of the spatial loss, on channel graphs. A study searches the weights "
        "that are not given.",
        least=0,
    )
    gamma: float | None = _loss(
        None, "The weight of the temporal loss, on epoch similarities.", least=0
    )
    divergence: Literal["kl", "tv", "mmd", "wasserstein"] | None = _loss(
        None, "The divergence by which the spatial loss compares channel graphs."
    )
    feedback: float | None = _loss(
        None, "The share of the spatial gradient that reaches the teacher.", least=0, most=1
    )
    temperature: float | None = _loss(None, "The temperature of the logit terms.", least=0.05)
    weights: dict[str, float] = _loss(
        {},
        "The weights of the method's other loss terms, by name, such as --weights.logit.",
    )
    freeze_teacher: bool = _loss(False, "Do not update the teacher during distillation.")


@_document_options
@dataclass(frozen=True, kw_only=True)
class OptimisationSettings(_PaperSetting):
    """Options for the length, learning rate and augmentation of a training."""

    transform: Any = _training(
        None,
        "A PyG transform that is applied to each training sequence. Edges that are the same in "
        "every epoch become the network's graph, and random changes are augmentation.",
    )
    passes: int | None = _training(
        None,
        "The number of passes over the training data (training epochs). The default depends on "
        "the model, and is higher for a tiny cohort and lower for a large one.",
        least=1,
    )
    student_passes: int | None = _training(
        None,
        "The number of passes for the student. By default, the same as --passes. A study's final "
        "training gets more, to make up for the fewer steps in a pass of --batch-factor.",
        least=1,
    )
    teacher_passes: int | None = _training(
        None,
        "The number of passes for each teacher. By default, the same as --passes. The two teachers "
        "of a default study share the usual passes.",
        least=1,
    )
    batch_factor: int | None = _training(
        None,
        "A factor on the number of epochs in the student's training steps, within the model's "
        "limit. A tiny cohort's steps do not grow. By default 1, or 2 in a study of small networks "
        "without --passes.",
        least=1,
    )
    teachers: int | None = _training(
        None,
        "The number of teachers. Several stay frozen and take turns. By default 1, or 2 in a study "
        "of small networks.",
        least=1,
        most=32,
    )
    learning_rate: float | None = _training(
        None, "The peak learning rate. The default depends on the model.", least=1e-9
    )
    channel_dropout: float | None = _training(
        None,
        "The share of training sequences in which some of the student's channels are dropped. By "
        "default 0.5 if the nights have several montages. With one montage, a single channel is "
        "dropped in a quarter of the sequences.",
        least=0,
        most=1,
    )
    cache_teacher_encoder: bool = _training(
        True,
        "For cnn-rnn, freeze all but the last layer of the teacher's CNN during distillation, and "
        "compute the frozen layers' output only once. Off with --paper.",
    )
    mixed_precision: bool = _training(
        True, "Train CNN encoders in bfloat16 on processors that support it. Off with --paper."
    )


@_document_options
@dataclass(frozen=True, kw_only=True)
class HardwareSettings:
    """Options for the device and the threads of a training."""

    device: str = _training(
        "auto",
        "The torch device, such as cpu, cuda or cuda:1. By default, CUDA if it is available.",
    )
    threads: int | None = _training(
        None,
        "The number of threads for each training. By default a small network gets 1, and large "
        "networks share all cores among the workers.",
        least=1,
    )


@_document_options
@dataclass(frozen=True, kw_only=True)
class WarmStartSettings:
    """Options for starting from the weights of an earlier run."""

    teacher: str | None = _training(
        None, "An earlier run whose trained teacher is used, instead of training one."
    )
    init: str | None = _training(
        None,
        "An earlier run whose networks are fine-tuned (transfer learning). It may be a packaged "
        "student, sleep-edf or sleep-edf-live.",
    )


@_document_options
@dataclass(frozen=True, kw_only=True)
class Settings(
    HardwareSettings,
    OptimisationSettings,
    LossSettings,
    ModelSettings,
    ExternalTeacherSettings,
    SplitSettings,
    ReadingSettings,
):
    """The options that `stgraph_kd.train`, `stgraph_kd.study` and `stgraph_kd.compare` share."""

    COMMAND: ClassVar[str]

    report: bool = _training(
        True,
        "Draw the report and TensorBoard's pictures. If this is off, `stgraph-kd report RUN` can "
        "draw the report later.",
    )
    python_path: tuple[str, ...] = _model(
        (),
        "Further folders in which to look for your own code, which is named as module:name. The "
        "config file's folder and the current folder are always searched.",
    )


@_document_options
@dataclass(frozen=True, kw_only=True)
class TrainSettings(WarmStartSettings, Settings):
    """All options of `stgraph_kd.train`."""

    COMMAND = "train"

    refit: bool = _training(
        False, "After the test, train again on all subjects and export that student."
    )


@_document_options
@dataclass(frozen=True, kw_only=True)
class StudySettings:
    """Options for running Optuna studies: the workers, database, sampler and pruner."""

    workers: int | None = _search(
        None,
        "The number of trainings that run at once on this machine. By default one for each core, "
        "up to 4.",
        least=1,
        most=256,
    )
    storage: str | None = _search(
        None, "A postgresql:// URL through which several machines share the trials."
    )
    prune: bool = _search(
        True,
        "Stop a trial early if its validation loss is above the median (median pruning). This "
        "applies only at steps whose loss has predicted the final loss in earlier trials.",
    )
    sampler: Any = _search(
        None, "An Optuna sampler, in place of TPE. It draws every trial, so no trial is planned."
    )
    pruner: Any = _search(
        None,
        "An Optuna pruner, in place of our median pruner. It is not applied to planned or "
        "enqueued trials.",
    )
    callbacks: Any = _search(
        None, "Optuna callbacks, which are called after each trial and may call study.stop()."
    )


@_document_options
@dataclass(frozen=True, kw_only=True)
class TuneSettings(TrainSettings, StudySettings):
    """All options of `stgraph_kd.study`, which is the command `tune`."""

    COMMAND = "tune"

    trials: int = _search(
        12, "The total number of trials, including those that have already finished.", least=1
    )
    trial_passes: int | None = _search(
        None,
        "The number of passes in a trial. By default --passes if that is given, and otherwise a "
        "quarter of the model's default.",
        least=1,
    )
    timeout: float | None = _search(
        None,
        "Begin no further trial after this many seconds. The first three trials and the final "
        "training always run.",
        least=0,
    )
    space: dict[str, list[float | str]] = _search(
        {}, "Search ranges or choices by hyperparameter, which replace or add to the defaults."
    )
    refit: bool = _training(
        True, "After the test, train again on all subjects and export that student."
    )


@_document_options
@dataclass(frozen=True, kw_only=True)
class CompareSettings(Settings, StudySettings):
    """All options of `stgraph_kd.compare`."""

    COMMAND = "compare"

    methods: tuple[str, ...] = _search(
        (),
        "The methods to compare with the baseline, scratch. By default all, or none if there are "
        "variants.",
    )
    baseline: str = _search("scratch", "The row that the others are tested against.")
    folds: int = _search(
        5,
        "The number of cross-validation folds, which are split by subject. With 1 there is a "
        "single split, by --test-share.",
        least=1,
    )
    seeds: int = _search(
        3, "The number of seeds with which each method is trained in each fold.", least=1
    )
    trials: int = _search(
        0, "The number of Optuna trials that tune each method in each fold.", least=0
    )
    variants: dict[str, dict[str, Any]] = _search(
        {}, "Further rows to compare, each a name with its loss and model options."
    )
