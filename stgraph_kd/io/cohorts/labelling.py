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
_SHORTEST_SCORING = 60


@dataclass(frozen=True)
class LabelReader:
    """What a command knows of labels before it opens any night."""

    #: Those of `--teacher-outputs`.
    folders: Sequence[OutputFolder]
    #: Digests of the files that earlier runs were given as a stager's.
    stager_files: Collection[str]
    trust_labels: bool
    consensus: bool

    def open(self, source: NightSource) -> CohortNight:
        """Open a night. A scorer's labels are its `stages`, a model's `external_predictions`."""
        source, opened = self._open_scorers(source)
        scorings = dict(self._scorings(source, opened))
        votes = None
        if self.consensus and len(scorings) > 1:
            votes = np.sum([one_hot(stages) for stages in scorings.values()], 0)
            # The night's own hypnogram breaks a tie.
            opened = replace(opened, stages=most_likely(votes + one_hot(opened.stages) / 2))
        is_scored = _is_whole_scoring(opened.stages)
        predictions = self._external_predictions(source, opened, of_folders_only=is_scored)
        corrected = [(each.files[0], each.corrections) for each in predictions if each.is_corrected]
        if corrected:
            opened = _with_corrections(opened, merge_corrections(corrected))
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
        """A night of `--unlabelled`. Its hypnogram is not read, but stagers' tables teach it."""
        opened = source.open(labelled=False)
        if source.hypnogram and holds_a_models_stages(source.hypnogram):
            source = replace(source, model_files=(source.hypnogram, *source.model_files))
        predictions = tuple(
            prediction
            for prediction in self._external_predictions(source, opened, of_folders_only=False)
            if prediction.is_corrected
            or (prediction.is_named_by_user and prediction.probabilities.any())
        )
        if corrected := [(o.files[0], o.corrections) for o in predictions if o.is_corrected]:
            opened = _with_corrections(opened, merge_corrections(corrected))
        return CohortNight(
            source, opened, slice(0, opened.epoch_count), external_predictions=predictions
        )

    def _open_scorers(self, source: NightSource) -> tuple[NightSource, OpenNight]:
        """A hypnogram that turns out to be a model's becomes one of the source's `model_files`."""
        if source.model_scored:
            return source, source.open(labelled=False)
        if source.hypnogram is None or source.fault:
            return source, source.open()
        labels = None
        try:
            labels = open_hypnogram(source.hypnogram, source.coding)
        except InputError:
            # A stager's table may hold probabilities alone.
            if not self._is_named_as_stagers(source, source.hypnogram):
                raise
        if labels is not None and not self._is_a_models(source, source.hypnogram, labels):
            return source, source.open(labels=labels)
        files = (source.hypnogram, *source.model_files)
        others = tuple(each for each in source.scorers if each[1] != source.hypnogram)
        source = replace(source, hypnogram=None, model_files=files, scorers=others)
        if others:
            return self._open_scorers(replace(source, hypnogram=others[0][1]))
        return source, source.open()

    def _is_a_models(self, source: NightSource, path: Path, labels: Hypnogram) -> bool:
        if labels.author != "unstated":
            return labels.by_model
        is_remembered = bool(self.stager_files) and file_digest(path) in self.stager_files
        return is_remembered or self._is_named_as_stagers(source, path)

    def _is_named_as_stagers(self, source: NightSource, path: Path) -> bool:
        files = (file for folder in self.folders for file in folder.files_of(source))
        return path.exists() and any(map(path.samefile, files))

    def _scorings(self, source: NightSource, opened: OpenNight) -> Iterator[tuple[str, Stages]]:
        for name, path in source.scorers:
            try:
                yield name, self._scoring(source, opened, path)
            except InputError as error:
                if source.layout == "manifest":
                    raise
                opened.recording.note(f"{name} is left out. {error}")

    def _scoring(self, source: NightSource, opened: OpenNight, path: Path) -> Stages:
        if path == source.hypnogram:
            return opened.stages
        labels = open_hypnogram(path, source.coding)
        if self._is_a_models(source, path, labels):
            raise InputError(
                f"{path} holds a model's stages, and is listed as a scorer's. Give its folder as "
                "--teacher-outputs."
            )
        return opened.align_hypnogram(labels)

    def _external_predictions(
        self, source: NightSource, opened: OpenNight, *, of_folders_only: bool
    ) -> tuple[ExternalPrediction, ...]:
        predictions = []
        for folder in self.folders:
            if files := folder.files_of(source):
                predictions.append(read_prediction(files, opened, source.coding))
            else:
                opened.recording.note(f"{folder.name} has no table for it.")
            if note := folder.note_on_unread(source.recording):
                opened.recording.note(note)
        if not of_folders_only:
            named = {file.resolve() for each in predictions for file in each.files}
            found = sorted(file for file in source.model_files if file.resolve() not in named)
            for _, group in groupby(found, lambda file: file.parent):
                prediction = read_prediction(list(group), opened, source.coding)
                predictions.append(prediction._replace(is_named_by_user=False))
        return tuple(predictions)


def _is_whole_scoring(stages: Stages) -> bool:
    """False for a few scattered epochs, which somebody has chosen, perhaps for being unsure."""
    is_labelled = stages != UNSCORED
    edges = np.flatnonzero(np.diff(is_labelled, prepend=False, append=False))
    longest = np.diff(edges)[::2].max(initial=0)
    return bool(is_labelled.mean() >= 0.5 or longest >= min(_SHORTEST_SCORING, len(stages) / 4))


def _is_checked_throughout(stages: Stages, predictions: Sequence[ExternalPrediction]) -> bool:
    is_staged = np.any([each.probabilities.any(1) for each in predictions], 0)
    return bool((stages[is_staged] != UNSCORED).all())


def _with_corrections(opened: OpenNight, corrections: Stages) -> OpenNight:
    is_open = opened.stages == UNSCORED
    if clashes := int(
        (~is_open & (corrections != UNSCORED) & (corrections != opened.stages)).sum()
    ):
        opened.recording.note(f"{clashes} corrections differ from its hypnogram, which is kept.")
    return replace(opened, stages=np.where(is_open, corrections, opened.stages))
