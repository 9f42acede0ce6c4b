"""Log the scores, graphs and hyperparameters of trainings and trials to TensorBoard."""

import io
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
from tensorboard.plugins.hparams.summary_v2 import HParam, Metric, hparams_config_pb, hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from stgraph_kd.training.checkpoint import Checkpoint, PassRecord, log_loss
from stgraph_kd.training.task import Task
from stgraph_kd.training.trainer import Callback, Trainer

# TensorBoard sorts its sections by name, and opens the first two. Runs with one tag share a chart,
# so the teachers, the student and the baseline share a section, and the trials have their own.
_VALIDATION = "1. validation"
_TRIALS = "2. trials"
_OUTCOME = "5. outcome of a trial"
_SECONDS_BETWEEN_PICTURES = 60


class _EventFile:
    """An event file written in this thread, so that a full disk raises and does not hang."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._records = RecordWriter((folder / f"events.out.tfevents.{time.time_ns()}").open("wb"))
        self._write_event(file_version="brain.Event:2")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._records.close()

    def add(self, summary: Summary, step: int = 0) -> None:
        self._write_event(summary=summary, step=step)

    def _write_event(self, **fields: Any) -> None:
        self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._records.flush()


class TensorBoardLogger(_EventFile, Callback):
    """A callback that logs one training. Its pictures call the trained network `role`."""

    def __init__(self, folder: Path, role: str, *, is_trial: bool, pictures: bool = True) -> None:
        super().__init__(folder)
        self._name = folder.name
        self._is_trial = is_trial
        self._role = role
        self._section = _TRIALS if is_trial else _VALIDATION
        self._pictures = pictures
        self._last_drawn = time.monotonic()
        self._step = 0

    def on_pass(self, trainer: Trainer, so_far: Checkpoint) -> None:
        record = so_far.history[-1]
        self._step = len(so_far.history)
        scalars = _validation_scalars(record, self._section)
        scalars |= {f"3. loss/{name}": value for name, value in record["terms"].items()}
        for role, liveliness in record.get("liveliness", {}).items():
            suffix = "" if role == "student" else " of its teacher"
            scalars[f"4. graph/entropy{suffix} (1 is flat)"] = liveliness["entropy"]
            scalars[f"4. graph/variance share{suffix} (0 is fixed)"] = liveliness["variance_share"]
        self.add(_as_summary(scalars), self._step)
        self.log_graphs(trainer.task, record)
        if time.monotonic() - self._last_drawn > _SECONDS_BETWEEN_PICTURES:
            self.log_pictures(trainer.task)

    def on_finish(self, trainer: Trainer) -> None:
        if not self._is_trial:
            self.log_pictures(trainer.task)

    def log_graphs(self, task: Task, record: PassRecord) -> None:
        """Log images of the mean channel graphs that the pass's validation has computed."""
        if not self._pictures:
            return
        from stgraph_kd.drawing.adjacency_frames import adjacency_png

        for role, graph in record.get("graphs", {}).items():
            network = task.student if role == "student" else task.teacher
            suffix = "" if role == "student" else " of its teacher"
            title = f"{self._name}, pass {self._step}\nmean channel graph{suffix}"
            png = adjacency_png(task.graph_channels(network), np.array(graph), title)
            self._add_image(f"channel graph{suffix}", png)

    def log_pictures(self, task: Task) -> None:
        if not self._pictures:
            return
        from stgraph_kd.drawing import as_png, tensorboard_dpi

        for name, figure in task.pictures(self._role).items():
            self._add_image(name, as_png(figure, tensorboard_dpi(figure)))
        self._last_drawn = time.monotonic()

    def _add_image(self, name: str, png: bytes) -> None:
        width, height = Image.open(io.BytesIO(png)).size
        image = Summary.Image(width=width, height=height, colorspace=4, encoded_image_string=png)
        self.add(Summary(value=[Summary.Value(tag=name, image=image)]), self._step)


def _validation_scalars(record: PassRecord, section: str) -> dict[str, float]:
    """Return a pass's validation scores by TensorBoard tag, or nothing if it was not validated."""
    scores = {}
    if "student" in record:
        scores[f"{section}/macro-F1"] = 100 * record["student"]
    if "log_losses" in record:
        scores[f"{section}/log loss"] = log_loss(record)
    if "teacher" in record:
        scores[f"{section}/macro-F1 of its teacher"] = 100 * record["teacher"]
    return scores


def _as_summary(scalars: Mapping[str, float]) -> Summary:
    return Summary(value=[Summary.Value(tag=tag, simple_value=v) for tag, v in scalars.items()])


def log_winner(
    logs: Path, name: str, history: Sequence[PassRecord], task: Task | None = None
) -> None:
    """Log the best trial beside the teacher and the baseline, unless it has a final training.

    If its `task` is given, the pictures of its networks are logged too.
    """
    folder = logs / f"final-{name}"
    if folder.exists():
        return
    with _EventFile(folder) as events:
        for step, record in enumerate(history, 1):
            scores = _validation_scalars(record, _VALIDATION)
            if scores:
                events.add(_as_summary(scores), step)
    if task is not None:
        with TensorBoardLogger(folder, "student", is_trial=False) as logger:
            logger.log_pictures(task)


def log_trial(
    folder: Path, values: Mapping[str, float | str], outcome: PassRecord | str, *, declare: bool
) -> None:
    """Log a trial's hyperparameter `values` and scores as a row of the HParams dashboard.

    Args:
        outcome: The pass that was kept, or why none was. An early score would skew the plots.
        declare: Whether all trials have these columns. Otherwise TensorBoard gathers them itself.
    """
    # TensorBoard prints every digit.
    rounded = {k: v if isinstance(v, str) else float(f"{v:.3g}") for k, v in values.items()}
    name = folder.name if declare else "/".join(folder.parts[-3:])
    with _EventFile(folder) as events:
        if declare:
            events.add(_hparams_columns(values))
        if isinstance(outcome, str):
            events.add(hparams_pb(rounded, trial_id=f"{name} ({outcome})"))
            return
        events.add(hparams_pb(rounded, trial_id=name))
        scores = _validation_scalars(outcome, _OUTCOME)
        events.add(_as_summary({tag: scores[tag] for tag in scores if "teacher" not in tag}))


def _hparams_columns(values: Mapping[str, float | str]) -> Summary:
    """Return the summary that declares the columns of the HParams dashboard.

    Each column gets a type, or it would be read as text. No range is set, since it would filter
    rows.
    """
    metrics = [Metric(f"{_OUTCOME}/{name}", display_name=name) for name in ("log loss", "macro-F1")]
    config = hparams_config_pb([HParam(name) for name in values], metrics)
    stored = config.value[0].metadata.plugin_data
    content = HParamsPluginData.FromString(stored.content)
    for column in content.experiment.hparam_infos:
        is_text = isinstance(values[column.name], str)
        column.type = api_pb2.DATA_TYPE_STRING if is_text else api_pb2.DATA_TYPE_FLOAT64
    stored.content = content.SerializeToString()
    return config
