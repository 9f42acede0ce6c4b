"""What TensorBoard shows."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import HParam, Metric, hparams_config_pb, hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from stgraph_kd.data.prepare import PreparedNight
from stgraph_kd.training.lesson import Lesson
from stgraph_kd.training.prediction import examine, portray
from stgraph_kd.training.snapshot import Snapshot

# The latest validation score, until there is a checkpoint; then that checkpoint's.
SCORE = "validation/score"
_SECONDS_BETWEEN_PICTURES = 60


class _Events:
    """An event file, written in this thread, so that a full disk raises and does not hang."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._records = RecordWriter((folder / f"events.out.tfevents.{time.time_ns()}").open("wb"))
        self._write(file_version="brain.Event:2")

    def _write(self, **fields: Any) -> None:
        self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._records.flush()

    def add(self, summary: Summary, step: int = 0) -> None:
        self._write(summary=summary, step=step)

    def scalars(self, values: Mapping[str, float | None], step: int) -> None:
        self.add(
            Summary(
                value=[
                    Summary.Value(tag=tag, simple_value=v)
                    for tag, v in values.items()
                    if v is not None
                ]
            ),
            step,
        )

    def close(self) -> None:
        self._records.close()


class Board(_Events):
    def __init__(
        self,
        folder: Path,
        role: str,
        lesson: Lesson,
        validation: Sequence[PreparedNight],
        *,
        pictures: bool,
    ) -> None:
        super().__init__(folder)
        self._role = role
        self._validation = validation
        self._pictures = pictures
        self._networks = dict(zip((role, "teacher"), lesson.networks, strict=False))
        self._night = (validation or lesson.labelled)[0]
        self._drawn = time.monotonic()

    def log_pass(self, done: Snapshot) -> None:
        history = done.history
        entry = done.history[-1]
        values = {f"loss/{name}": value for name, value in entry["terms"].items()}
        if "student" in entry:
            values["validation/teacher_macro_f1"] = entry.get("teacher")
            values[f"validation/{self._role}_macro_f1"] = entry["student"]
            values[SCORE] = done.best or entry["student"]
            for role, figures in entry["liveliness"].items():
                shown = self._role if role == "student" else role
                values |= {f"graph/{shown}_{name}": value for name, value in figures.items()}
        self.scalars(values, len(history))
        if time.monotonic() - self._drawn > _SECONDS_BETWEEN_PICTURES:
            self.log_pictures(len(history))

    def log_pictures(self, step: int) -> None:
        if not self._pictures:
            return
        from stgraph_kd.drawing import as_png, graphs, scores

        portraits = {
            role: portray(network, self._night) for role, network in self._networks.items()
        }
        stages = self._night.stages[portraits[self._role].epochs]
        figures = {
            "epoch_similarities": graphs.similarities(
                {r: p.distances for r, p in portraits.items()}, stages
            )
        }
        if means := {
            r: (p.channels, p.adjacency.mean(0))
            for r, p in portraits.items()
            if p.adjacency is not None
        }:
            figures["channel_graphs"] = graphs.matrices(means)
        if self._validation:
            figures["confusion"] = scores.confusions(
                {self._role: examine(self._networks[self._role], self._validation)[0]}
            )
        for name, figure in figures.items():
            width, height = figure.canvas.get_width_height()
            image = Summary.Image(
                width=width,
                height=height,
                colorspace=4,
                encoded_image_string=as_png(figure, dpi=figure.dpi),
            )
            self.add(Summary(value=[Summary.Value(tag=f"pictures/{name}", image=image)]), step)
        self._drawn = time.monotonic()


def declare_hyperparameters(folder: Path, names: Sequence[str]) -> None:
    events = _Events(folder)
    events.add(
        hparams_config_pb(
            [HParam(name) for name in names], [Metric(SCORE, display_name="macro-F1")]
        )
    )
    events.close()


def log_hyperparameters(folder: Path, values: Mapping[str, Any]) -> None:
    events = _Events(folder)
    events.add(hparams_pb(dict(values), trial_id=folder.name))
    events.close()
