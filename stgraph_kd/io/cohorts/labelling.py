"""Open a night's labels, and settle for each epoch whether a scorer or a model gave it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import numpy as np

from stgraph_kd.cache import file_digest
from stgraph_kd.errors import InputError
from stgraph_kd.io.cohorts.cohort import CohortNight
from stgraph_kd.io.cohorts.source import NightSource
from stgraph_kd.io.external.folders import OutputFolder
from stgraph_kd.io.external.predictions import (
    ExternalPrediction,
    merge_corrections,
    read_prediction,
)
from stgraph_kd.io.hypnograms.formats import holds_a_models_stages, open_hypnogram
from stgraph_kd.io.hypnograms.hypnogram import Hypnogram, Stages
from stgraph_kd.io.night import OpenNight
from stgraph_kd.sleep import UNSCORED, most_likely, one_hot

# Half an hour. The stretches that a scorer is asked to review are far shorter.
_SHORTEST_SCORING_EPOCHS = 60


@dataclass(frozen=True)
class LabelReader:
    """Opens nights with their labels, and keeps a scorer's stages apart from a model's."""

    #: The folders that were given as `--teacher-outputs`.
    folders: Sequence[OutputFolder]
    #: Digests of the files that earlier runs were given as a stager's.
    stager_files: Collection[str]
    trust_labels: bool
    consensus: bool

    def open(self, source: NightSource) -> CohortNight:
        """Open a night. A scorer's labels are its `stages`, a model's `external_predictions`."""
        source, opened = self._open_with_scorer_labels(source)
        scorings = dict(self._read_all_scorings(source, opened))
        votes = None
        if self.consensus and len(scorings) > 1:
            votes = np.sum([one_hot(stages) for stages in scorings.values()], 0)
            # The night's own hypnogram breaks a tie.
            opened = replace(opened, stages=most_likely(votes + one_hot(opened.stages) / 2))
        is_scored = _is_whole_scoring(opened.stages)
        predictions = self._read_predictions(source, opened, teacher_outputs_only=is_scored)
        if any(prediction.is_corrected for prediction in predictions):
            opened = _with_corrections(opened, predictions)
            is_scored = is_scored or _is_checked_throughout(opened.stages, predictions)
        elif self.trust_labels:
            is_scored = bool((opened.stages != UNSCORED).any())
        return CohortNight(
            source,
            opened,
            kept=slice(0, opened.epoch_count),
            is_scored=is_scored,
            external_predictions=predictions,
            scorings=scorings,
            votes=votes,
        )

    def open_unscored(self, source: NightSource) -> CohortNight:
        """Open a night of `--unlabelled`, with models' tables but without a scorer's hypnogram."""
        opened = source.open(labelled=False)
        if source.hypnogram and holds_a_models_stages(source.hypnogram):
            source = replace(source, model_files=(source.hypnogram, *source.model_files))
        predictions = tuple(
            prediction
            for prediction in self._read_predictions(source, opened, teacher_outputs_only=False)
            if prediction.is_corrected
            or (prediction.is_named_by_user and prediction.probabilities.any())
        )
        if any(prediction.is_corrected for prediction in predictions):
            opened = _with_corrections(opened, predictions)
        return CohortNight(
            source, opened, slice(0, opened.epoch_count), external_predictions=predictions
        )

    def _open_with_scorer_labels(self, source: NightSource) -> tuple[NightSource, OpenNight]:
        """Return the source, and the night opened with the first hypnogram that is a scorer's.

        A hypnogram that turns out to be a model's moves to the returned source's `model_files`.
        """
        if source.model_scored:
            return source, source.open(labelled=False)
        if source.hypnogram is None or source.fault:
            return source, source.open()
        labels = None
        try:
            labels = open_hypnogram(source.hypnogram, source.coding)
        except InputError:
            # A stager's table may hold probabilities alone.
            if not self._is_teacher_output(source, source.hypnogram):
                raise
        if labels is not None and not self._is_by_model(source, source.hypnogram, labels):
            return source, source.open(labels=labels)
        files = (source.hypnogram, *source.model_files)
        others = tuple((name, path) for name, path in source.scorers if path != source.hypnogram)
        source = replace(source, hypnogram=None, model_files=files, scorers=others)
        if others:
            return self._open_with_scorer_labels(replace(source, hypnogram=others[0][1]))
        return source, source.open()

    def _is_by_model(self, source: NightSource, path: Path, labels: Hypnogram) -> bool:
        """Return whether a model made these labels, and not a scorer.

        Unless the file says which, it is a model's if this or an earlier run had it as a teacher
        output.
        """
        if labels.author != "unstated":
            return labels.by_model
        is_remembered = bool(self.stager_files) and file_digest(path) in self.stager_files
        return is_remembered or self._is_teacher_output(source, path)

    def _is_teacher_output(self, source: NightSource, path: Path) -> bool:
        """Return whether `path` is one of this night's files in a `--teacher-outputs` folder."""
        files = (file for folder in self.folders for file in folder.files_of(source))
        return path.exists() and any(map(path.samefile, files))

    def _read_all_scorings(
        self, source: NightSource, opened: OpenNight
    ) -> Iterator[tuple[str, Stages]]:
        """Yield each scorer's name and stages, for a night that has several scorers.

        An unreadable file is skipped with a warning, unless a manifest lists it.
        """
        for name, path in source.scorers:
            try:
                yield name, self._read_scoring(source, opened, path)
            except InputError as error:
                if source.layout == "manifest":
                    raise
                opened.recording.note(f"{name} is left out. {error}")

    def _read_scoring(self, source: NightSource, opened: OpenNight, path: Path) -> Stages:
        """Return one scorer's stages on the night's epochs. Refuse a model's stages."""
        if path == source.hypnogram:
            return opened.stages
        labels = open_hypnogram(path, source.coding)
        if self._is_by_model(source, path, labels):
            raise InputError(
                f"{path} holds a model's stages, and is listed as a scorer's. Give its folder as "
                "--teacher-outputs."
            )
        return opened.align_hypnogram(labels)

    def _read_predictions(
        self, source: NightSource, opened: OpenNight, *, teacher_outputs_only: bool
    ) -> tuple[ExternalPrediction, ...]:
        """Return the stages or probabilities that external stagers gave a night.

        They come from the `--teacher-outputs` folders and, unless `teacher_outputs_only`, from the
        files of a model's stages that were found with the recording.
        """
        predictions = []
        for folder in self.folders:
            files = folder.files_of(source)
            if files:
                predictions.append(read_prediction(files, opened, source.coding))
            else:
                opened.recording.note(f"{folder.name} has no table for it.")
            note = folder.note_on_unread(source.recording)
            if note:
                opened.recording.note(note)
        if not teacher_outputs_only:
            named = {file.resolve() for prediction in predictions for file in prediction.files}
            unnamed = sorted(file for file in source.model_files if file.resolve() not in named)
            for _, group in groupby(unnamed, lambda file: file.parent):
                prediction = read_prediction(list(group), opened, source.coding)
                predictions.append(prediction._replace(is_named_by_user=False))
        return tuple(predictions)


def _is_whole_scoring(stages: Stages) -> bool:
    """Return whether half the night or a long stretch is scored, and not just scattered epochs."""
    is_labelled = stages != UNSCORED
    edges = np.flatnonzero(np.diff(is_labelled, prepend=False, append=False))
    longest = np.diff(edges)[::2].max(initial=0)
    is_long = longest >= min(_SHORTEST_SCORING_EPOCHS, len(stages) / 4)
    return bool(is_labelled.mean() >= 0.5 or is_long)


def _is_checked_throughout(stages: Stages, predictions: Sequence[ExternalPrediction]) -> bool:
    """Return whether a scorer has given a stage to every epoch that any model has staged."""
    is_staged = np.any([prediction.probabilities.any(1) for prediction in predictions], 0)
    return bool((stages[is_staged] != UNSCORED).all())


def _with_corrections(opened: OpenNight, predictions: Sequence[ExternalPrediction]) -> OpenNight:
    """Return the night with unscored epochs filled from a scorer's corrections of model output."""
    corrected = [(table.files[0], table.corrections) for table in predictions if table.is_corrected]
    corrections = merge_corrections(corrected)
    is_unscored = opened.stages == UNSCORED
    clashes = int((~is_unscored & (corrections != UNSCORED) & (corrections != opened.stages)).sum())
    if clashes:
        opened.recording.note(f"{clashes} corrections differ from its hypnogram, which is kept.")
    return replace(opened, stages=np.where(is_unscored, corrections, opened.stages))
