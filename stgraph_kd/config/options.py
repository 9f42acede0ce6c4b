"""Every option, declared once. Flags, TOML keys and keyword arguments all come from here.

Options come in parts, and a function asks for the part that it reads. A command's settings
inherit from all of its parts, so flags and keys stay flat.
"""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, Literal

#: Beside the loss options, those in which a row of a comparison may differ.
NETWORK_OPTIONS = (
    "model", "encoder", "teacher_width", "student_width", "max_parameters", "student_channels",
    "neighbours", "causal",
)  # fmt: skip


def _option(
    group: str, default: Any, help: str, *, least: float | None = None, most: float | None = None
) -> Any:
    metadata = {"group": group, "help": help, "least": least, "most": most}
    if isinstance(default, dict):
        return field(default_factory=dict, metadata=metadata)
    return field(default=default, metadata=metadata)


_data = partial(_option, "Data")
_model = partial(_option, "Models")
_loss = partial(_option, "Loss")
_training = partial(_option, "Training")
_search = partial(_option, "Search")


@dataclass(frozen=True, kw_only=True)
class ReadingSettings:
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
    consensus: bool = _data(
        False,
        "Where a night has several scorers, train towards their shares of the votes, and score "
        "against their majority.",
    )
    skip_bad: bool = _data(False, "Go on without the nights that cannot be used.")
    trust_labels: bool = _data(
        False,
        "Keep nights whose labels do not seem to fit their signal, and let a hypnogram of a few "
        "scattered epochs be tested against.",
    )
    trim_wake: float | None = _data(
        None,
        "Minutes of wake to keep before and after sleep; inf keeps all. By default 30 for "
        "Sleep-EDF's cassette nights, and all elsewhere.",
        least=0,
        most=math.inf,
    )
    drop_last: int = _data(
        0,
        "Epochs to drop from the end of each night, as published work on ISRUC does with 30.",
        least=0,
    )


@dataclass(frozen=True, kw_only=True)
class SplitSettings:
    """Who is used for what."""

    unlabelled: tuple[str, ...] = _data(
        (), "Unscored nights, which the teacher labels for the student (semi-supervised)."
    )
    test_share: float = _data(0.15, "The share of subjects kept for the test.", least=0, most=0.8)
    validation_share: float = _data(
        0.15, "The share of subjects that choose checkpoints and trials.", least=0, most=0.8
    )
    seed: int = _training(
        0, "The random seed. The same one gives the same result.", least=0, most=2**31
    )


@dataclass(frozen=True, kw_only=True)
class ExternalTeacherSettings:
    """Other stagers, which stand in for a scorer."""

    teacher_outputs: tuple[str, ...] = _data(
        (),
        "Folders of a stager's probabilities or stages, with a file for each night. Several are "
        "averaged. A scorer's corrections in them are used. Nights then need no hypnogram.",
    )
    pretrained: Literal["yasa"] | None = _data(
        None, "Compute such probabilities with YASA, which the extra 'yasa' installs."
    )


@dataclass(frozen=True, kw_only=True)
class _Fidelity:
    paper: bool = _loss(False, "Use the paper's loss and order of layers, without our changes.")


@dataclass(frozen=True, kw_only=True)
class ModelSettings(_Fidelity):
    """What the teacher and the student are."""

    model: str | None = _model(
        None,
        "The architecture. One of stgcn (the default), cnn-rnn, graphsleepnet, tinysleepnet "
        "and bstt.",
    )
    student_channels: tuple[str, ...] = _data(
        (),
        "The channels that the student sees. By default those of a joined headband, or else the "
        "teacher's.",
    )
    neighbours: int | None = _model(
        None,
        "Thin each graph to this many nearest channels. By default 8 for more than 32 channels, "
        "and all for fewer.",
        least=1,
    )
    sequence: int | None = _training(
        None, "Epochs in a training sequence. By default, the model's own.", least=2, most=4096
    )
    encoder: str | None = _model(
        None,
        "stgcn's encoder for signals: spectrogram (the default), which reads power against the "
        "night's background; absolute, which is tied to one amplifier; or cnn.",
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
    causal: bool = _model(False, "Use only the past, as real-time staging and C export need.")
    teacher_adapter: Any = _model(None, "A model of your own as the teacher.")
    student_adapter: Any = _model(None, "A model of your own as the student.")


@dataclass(frozen=True, kw_only=True)
class LossSettings(_Fidelity):
    """The method and its weights."""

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


@dataclass(frozen=True, kw_only=True)
class OptimisationSettings(_Fidelity):
    """How a network is trained."""

    transform: Any = _training(None, "A PyG transform of each training sequence.")
    passes: int | None = _training(
        None,
        "Training epochs: passes over the training data. By default the model's own: more for a "
        "tiny cohort, fewer for a large one.",
        least=1,
    )
    student_passes: int | None = _training(
        None,
        "The student's own passes. By default, --passes.",
        least=1,
    )
    teachers: int | None = _training(
        None,
        "The number of teachers. Several stay frozen and take turns. By default 1.",
        least=1,
        most=32,
    )
    learning_rate: float | None = _training(
        None, "The peak learning rate. By default, the model's own.", least=1e-9
    )
    channel_dropout: float | None = _training(
        None,
        "The share of sequences in which the student loses channels. By default 0.5 for several "
        "montages. With one, a quarter of the sequences lose a single channel.",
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


@dataclass(frozen=True, kw_only=True)
class HardwareSettings:
    """Where the work is done."""

    device: str = _training(
        "auto", "cpu, cuda, cuda:1 and so on. By default, CUDA where there is one."
    )
    threads: int | None = _training(
        None,
        "Threads for each training. By default 1 for small networks; large ones share the cores.",
        least=1,
    )


@dataclass(frozen=True, kw_only=True)
class WarmStartSettings:
    """What is taken over from earlier runs."""

    teacher: str | None = _training(None, "A run whose teacher is used, in place of training one.")
    init: str | None = _training(
        None, "A run whose networks are fine-tuned (transfer learning), or sleep-edf[-live]."
    )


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
    """What all commands that train have in common."""

    COMMAND: ClassVar[str]

    report: bool = _training(
        True,
        "Draw the report and TensorBoard's pictures. Without it, `stgraph-kd report RUN` draws the "
        "report later.",
    )
    python_path: tuple[str, ...] = _model(
        (),
        "Further folders in which to find a module:name. The config file's folder and the current "
        "one are searched anyway.",
    )


@dataclass(frozen=True, kw_only=True)
class TrainSettings(WarmStartSettings, Settings):
    COMMAND = "train"

    refit: bool = _training(
        False, "After the test, train again on all subjects and export that student."
    )


@dataclass(frozen=True, kw_only=True)
class StudySettings:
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
    prune: bool = _search(
        True, "Stop a lagging trial early, where other trials show that this is safe."
    )
    sampler: Any = _search(None, "An Optuna sampler, in place of TPE.")
    pruner: Any = _search(None, "An Optuna pruner, in place of ours.")
    callbacks: Any = _search(None, "Optuna callbacks, which are called after each trial.")


@dataclass(frozen=True, kw_only=True)
class TuneSettings(TrainSettings, StudySettings):
    COMMAND = "tune"

    trials: int = _search(12, "Trials in all, counting those that have finished before.", least=1)
    trial_passes: int | None = _search(
        None,
        "Passes of a trial. By default --passes, or else a quarter of the model's own.",
        least=1,
    )
    timeout: float | None = _search(
        None, "Begin no further trial after this many seconds. The first three always run.", least=0
    )
    space: dict[str, list[float | str]] = _search({}, "Ranges or choices, in place of the usual.")
    refit: bool = _training(
        True, "After the test, train again on all subjects and export that student."
    )


@dataclass(frozen=True, kw_only=True)
class CompareSettings(Settings, StudySettings):
    COMMAND = "compare"

    methods: tuple[str, ...] = _search(
        (), "The methods to compare, beside scratch. By default, all."
    )
    baseline: str = _search("scratch", "The row that the others are tested against.")
    folds: int = _search(
        5, "Cross-validation folds, by subject. With 1, one split by --test-share.", least=1
    )
    seeds: int = _search(3, "Trainings of each method in each fold.", least=1)
    trials: int = _search(0, "Trials that tune each method within each fold.", least=0)
    variants: dict[str, dict[str, Any]] = _search(
        {}, "Further rows: a name, and the loss and model options that make it."
    )
