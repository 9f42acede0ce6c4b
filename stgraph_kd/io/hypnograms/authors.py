"""Whether a file's stages are a scorer's or a model's. Every reader asks here."""

import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from stgraph_kd.io.hypnograms.labels import plain, stage_of_word
from stgraph_kd.sleep import UNSCORED

#: Most files do not say. They count as a scorer's, unless the user gives them as a stager's.
Author = Literal["scorer", "model", "unstated"]

#: The first columns of the tables that `stage` writes.
STAGING_COLUMNS = ("epoch", "onset", "stage", "p_W")
#: The equipment in the header of the EDF+ files that `stage` writes. Their `checksum` follows it.
STAGING_MARK = "stgraph_kd"

_STAGERS = r"yasa|u-?sleep|gssc"
#: What stagers and their users add to a recording's name.
MODEL_ENDINGS = (
    rf"pred(ictions?|icted)?|proba?s?|probabilities|hypnodensity|auto(scored)?|{_STAGERS}"
)
#: Found in the heading of a column of stages.
MODEL_HEADING = re.compile(rf"pred|auto|model|stageai|{_STAGERS}")
SCORER_HEADING = re.compile(r"manual|correct|human|expert|final|review|stagehum")

_MODEL_NAME = re.compile(rf"[ ._-]({MODEL_ENDINGS})([ ._-](hypno(gram)?|stages|staging))?$")
_MODEL_TITLE = re.compile(
    r"\bauto(matic(ally)?|mated)?[ _-]?(sleep )?(scor|stag|hypno)|\bpredict(ed|ion)|"
    rf"(scor|stag)\w+\W+(by\W+)?(auto|{_STAGERS})"
)
_SCORER_TITLE = re.compile(r"\b(?<!not )(manual|corrected|reviewed|validated|edited)")
_PROBABILITY_WORD = re.compile(r"^(probability|proba|prob|pp|p)(?=.)|(probability|proba|prob)$")
_FEWEST_PROBABILITIES = 3


def probability_columns(headings: Sequence[str]) -> dict[int, int]:
    """For each column that is headed by a stage, as `p_N1` or `WAKE` are, that stage."""
    stages = (stage_of_word(_PROBABILITY_WORD.sub("", plain(heading))) for heading in headings)
    return {i: stage for i, stage in enumerate(stages) if stage is not None and stage != UNSCORED}


def author_of_table(stage_heading: str, other_headings: Sequence[str], titles: str) -> Author:
    """Judge by the heading of its stages, by the columns beside them, and by its titles."""
    heading = plain(stage_heading)
    if MODEL_HEADING.search(heading):
        return "model"
    if SCORER_HEADING.search(heading):
        return "scorer"
    has_probabilities = len(probability_columns(other_headings)) >= _FEWEST_PROBABILITIES
    has_confidence = any(re.match(r"confidence|prob(a|s?$)", plain(h)) for h in other_headings)
    if has_probabilities or has_confidence:
        return "model"
    if _MODEL_TITLE.search(titles.lower()) and not _SCORER_TITLE.search(titles.lower()):
        return "model"
    return "unstated"


def checksum(stages: NDArray[np.int64]) -> str:
    """Of stages as `stage` wrote them. It shows later whether anybody has changed one."""
    return f"{zlib.crc32(stages.astype(np.int8).tobytes()):08x}"


def is_named_as_a_models(path: Path) -> bool:
    return bool(_MODEL_NAME.search(path.stem.lower()))
