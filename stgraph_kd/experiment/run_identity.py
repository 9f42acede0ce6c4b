"""Recording a run's settings and inputs, so that only the same command can resume in its folder."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import numpy as np
import tomli_w
import xxhash
from safetensors.torch import load_file, save

from stgraph_kd.cache import file_digest
from stgraph_kd.config import Settings, StudySettings
from stgraph_kd.config.parsing import UNSTORED_OPTIONS, WINNER_TABLE, Options, as_options
from stgraph_kd.data.prepare import PreparedNight
from stgraph_kd.errors import InputError, printable
from stgraph_kd.experiment.experiment import Experiment
from stgraph_kd.experiment.jobs import ROLES
from stgraph_kd.files import write_file
from stgraph_kd.io.hypnograms.hypnogram import Stages
from stgraph_kd.models.catalogue import DEFAULT_MODEL
from stgraph_kd.runs.folder import describe_nights
from stgraph_kd.sleep import UNSCORED
from stgraph_kd.training.checkpoint import cpu_copy, state_digest

# `describe_inputs` compares these options by their content, or by the nights that they let in.
_KNOWN_BY_CONTENT = (
    "unlabelled", "teacher_outputs", "teacher", "init", "neighbours", "trust_labels", "python_path",
)  # fmt: skip


def describe_settings(settings: Settings) -> Options:
    """Return the options that must stay the same for a run to resume."""
    # A study may get more trials, and a comparison another baseline.
    may_change = {*_KNOWN_BY_CONTENT, *UNSTORED_OPTIONS, "baseline"}
    if settings.COMMAND == "tune":
        may_change.add("trials")
    options = dict.fromkeys(vars(settings)) | as_options(settings)
    options["model"] = settings.model or DEFAULT_MODEL
    for role in ROLES:
        adapter = options[f"{role}_adapter"]
        if adapter:
            adapter.pop("weights", None)
    storage = settings.storage if isinstance(settings, StudySettings) else None
    return {
        "command": settings.COMMAND,
        "storage": (storage or "the run folder").partition(":")[0],
        **{name: value for name, value in options.items() if name not in may_change},
    }


def describe_inputs(experiment: Experiment) -> Options:
    """Return digests of the nights, labels, weights and graphs that must stay the same."""
    data = experiment.data
    settings = experiment.settings
    nights = describe_nights(
        (night.source, mark, (night.content, night.kept, night.channels), _scorers_stages(night))
        for mark, group in (("", data.nights), (", unlabelled", data.unlabelled))
        for night in group
    )
    listed = sorted({(n.subject, n.source.part) for n in data.nights if n.source.part})
    soft_labels = []
    # A model's own last digits depend on the machine, so only files are compared.
    if data.history.stager_files and not settings.pretrained:
        soft_labels = [
            n.pseudo_labels for n in data.nights + data.unlabelled if n.pseudo_labels is not None
        ]
    soft_labels += [night.votes for night in data.nights if night.votes is not None]
    teacher = experiment.teacher
    work: Options = {
        "nights": nights,
        "the manifest's split": listed or None,
        "the teacher's outputs": _digest_in_any_order(soft_labels),
        "the transform's code": settings.transform and settings.transform.digest,
        "the pretrained teacher": None,
    }
    if teacher.adapter and teacher.is_frozen:
        work["the pretrained teacher"] = state_digest(teacher.adapter.build().state_dict())
    for role in ROLES:
        plan = experiment.network_plan(role)
        work[f"the earlier {role}"] = plan.weights and file_digest(plan.weights)
        work[f"the {role}'s graph"] = None
        neighbours = plan.spec.neighbours
        if neighbours:
            digest = xxhash.xxh32_hexdigest(repr(neighbours).encode())
            work[f"the {role}'s graph"] = f"{sum(map(len, neighbours))} edges ({digest})"
    return work


def claim_folder(experiment: Experiment) -> None:
    """Make the folder this experiment's, and store what it takes to repeat it."""
    config = config_text(experiment)
    run = experiment.run
    work = describe_settings(experiment.settings) | describe_inputs(experiment)
    splits = [asdict(split) for split in experiment.data.splits]
    run.claim(work, splits, asdict(experiment.defaults))
    for role in ROLES:
        adapter = experiment.network_plan(role).adapter
        path = run.path / _weights_file(role)
        if not (adapter and adapter.brings_weights):
            continue
        weights = adapter.build().state_dict()
        if not path.exists():
            write_file(path, save(cpu_copy(weights)))
        # A module that is built anew for each call has other random weights, so only files count.
        elif adapter.weights and state_digest(load_file(path)) != state_digest(weights):
            raise InputError(
                f"{run.path} was begun with other weights for the {role}, which are in {path.name} "
                "there. Give those to resume it, or give --out a new folder."
            )
    path = run.path / "config.toml"
    # A file that begins with this config may also hold a study's winner, which must be kept.
    if not path.exists() or not path.read_bytes().startswith(config.encode()):
        with run.rewriting():
            write_file(path, config)


def config_text(experiment: Experiment, winner: Options | None = None) -> str:
    """Return the content of `config.toml`."""
    options: dict[str, Any] = {"data": [str(path) for path in experiment.data.paths]}
    options |= as_options(experiment.settings)
    for role in ROLES:
        adapter = experiment.network_plan(role).adapter
        if adapter and adapter.brings_weights:
            options[f"{role}_adapter"]["weights"] = _weights_file(role)
    if winner:
        options[WINNER_TABLE] = winner
    try:
        return printable(tomli_w.dumps(options))
    except TypeError as error:
        raise InputError(
            f"An adapter's arguments must be plain values that TOML can hold: {error}"
        ) from None


def _weights_file(role: str) -> str:
    """Return the name of the run's copy of the weights that a user's own model came with."""
    return f"given-{role}.safetensors"


def _digest_in_any_order(arrays: Iterable[np.ndarray]) -> str | None:
    """Return one hash of the arrays that ignores their order, or None if there are none."""
    hashes = sorted(xxhash.xxh3_64_hexdigest(array.tobytes()) for array in arrays)
    return xxhash.xxh32_hexdigest("".join(hashes).encode()) if hashes else None


def _scorers_stages(night: PreparedNight) -> Stages:
    """Return a night's stages, with `UNSCORED` in every epoch that no scorer has labelled."""
    return np.where(night.by_scorer, night.stages, UNSCORED)
