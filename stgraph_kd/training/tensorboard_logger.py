"""What TensorBoard shows."""

import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import HParam, Metric, hparams_config_pb, hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from stgraph_kd.training.checkpoint import Checkpoint, log_loss
from stgraph_kd.training.task import Task
from stgraph_kd.training.trainer import Trainer

# The latest validation macro-F1, until there is a checkpoint; then that checkpoint's.
_SCORE = "validation/score"
_LOG_LOSS = "validation/log_loss"
_SECONDS_BETWEEN_PICTURES = 60

Judge = Callable[[Checkpoint], None]


class _EventFile:
    """It is written in this thread, so that a full disk raises and does not hang."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._records = RecordWriter((folder / f"events.out.tfevents.{time.time_ns()}").open("wb"))
        self._write(file_version="brain.Event:2")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._records.close()

    def add(self, summary: Summary, step: int = 0) -> None:
        self._write(summary=summary, step=step)

    def _write(self, **fields: Any) -> None:
        self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._records.flush()


class TensorBoardLogger(_EventFile):
    """Of one training, whose own network is called `role`."""

    def __init__(self, folder: Path, task: Task, role: str, *, pictures: bool = True) -> None:
        super().__init__(folder)
        self._task = task
        self._role = role
        self._pictures = pictures
        self._drawn = time.monotonic()

    def log_pass(self, checkpoint: Checkpoint) -> None:
        record = checkpoint.history[-1]
        scalars = {f"loss/{name}": value for name, value in record["terms"].items()}
        if "teacher" in record:
            scalars["validation/teacher_macro_f1"] = record["teacher"]
        if "student" in record:
            scalars[f"validation/{self._role}_macro_f1"] = record["student"]
            scalars[_SCORE] = checkpoint.kept["student"]
            scalars[_LOG_LOSS] = log_loss(record)
        for role, liveliness in record.get("liveliness", {}).items():
            shown = self._role if role == "student" else role
            scalars[f"graph/{shown}_entropy"] = liveliness["entropy"]
            scalars[f"graph/{shown}_variance_share"] = liveliness["variance_share"]
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self.add(Summary(value=values), len(checkpoint.history))
        if time.monotonic() - self._drawn > _SECONDS_BETWEEN_PICTURES:
            self.log_pictures(len(checkpoint.history))

    def log_pictures(self, step: int) -> None:
        if not self._pictures:
            return
        from stgraph_kd.drawing import as_png

        for name, figure in self._task.pictures(self._role).items():
            width, height = figure.canvas.get_width_height()
            png = as_png(figure, dpi=figure.dpi)
            image = Summary.Image(
                width=width, height=height, colorspace=4, encoded_image_string=png
            )
            self.add(Summary(value=[Summary.Value(tag=f"pictures/{name}", image=image)]), step)
        self._drawn = time.monotonic()


def fit_with_logs(
    trainer: Trainer,
    folder: Path,
    *,
    role: str,
    judge: Judge | None = None,
    pictures: bool = True,
    checkpoint: Path | None = None,
    label: str | None = None,
) -> Checkpoint:
    """`Trainer.fit`, logged to `folder`.

    `judge` sees the training so far after each validation but the last, and may raise to stop.
    """
    with TensorBoardLogger(folder, trainer.task, role, pictures=pictures) as logger:

        def on_pass(so_far: Checkpoint) -> None:
            logger.log_pass(so_far)
            if judge and "student" in so_far.history[-1] and len(so_far.history) < trainer.passes:
                judge(so_far)

        result = trainer.fit(on_pass, path=checkpoint, label=label)
        logger.log_pictures(trainer.passes)
    return result


def declare_hyperparameters(folder: Path, names: Sequence[str]) -> None:
    metrics = [Metric(_LOG_LOSS, display_name="log loss"), Metric(_SCORE, display_name="macro-F1")]
    with _EventFile(folder) as events:
        events.add(hparams_config_pb([HParam(name) for name in names], metrics))


def log_hyperparameters(folder: Path, values: Mapping[str, float | str]) -> None:
    with _EventFile(folder) as events:
        events.add(hparams_pb(dict(values), trial_id=folder.name))
