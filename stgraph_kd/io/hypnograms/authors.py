"""The rules by which every reader decides whether a file's stages are a scorer's or a model's."""

import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from stgraph_kd.io.hypnograms.labels import normalise_text, stage_of_word
from stgraph_kd.sleep import UNSCORED

#: Most files do not say. They count as a scorer's, unless the user gives them as a stager's.
Author = Literal["scorer", "model", "unstated"]

#: The first columns of the tables that the `stage` command writes.
STAGING_COLUMNS = ("epoch", "onset", "stage", "p_W")
#: The `stage` command writes this as the equipment in an EDF+ header, followed by a `checksum`.
STAGING_MARK = "stgraph_kd"

_STAGERS = r"yasa|u-?sleep|gssc"
#: The endings that stagers and their users add to a recording's name.
MODEL_ENDINGS = (
    rf"pred(ictions?|icted)?|proba?s?|probabilities|hypnodensity|auto(scored)?|{_STAGERS}"
)
#: The endings that scorers and their programs add to the name of a copy that they have edited.
COPY_ENDINGS = r"corrected|checked|reviewed|edited|(- )?(copy|kopie|copie)|\(\d\)"
#: These patterns are searched for in the normalised heading of a column of stages.
MODEL_HEADING = re.compile(rf"pred|auto|model|stageai|(un|not)(correct|review)|{_STAGERS}")
_MANUAL_HEADING = re.compile(r"manual|human|expert|stagehum")
SCORER_HEADING = re.compile(rf"{_MANUAL_HEADING.pattern}|correct|final|review")

_MODEL_NAME = re.compile(rf"[ ._-]({MODEL_ENDINGS})([ ._-](hypno(gram)?|stages|staging))?$")
_MODEL_TITLE = re.compile(
    r"\bauto(matic(ally)?|mated)?[ _-]?(sleep )?(scor|stag|hypno)|\bpredict(ed|ion)|"
    rf"(scor|stag)\w+\W+(by\W+)?(auto|{_STAGERS})"
)
_SCORER_TITLE = re.compile(r"\b(manual|corrected|reviewed|validated|edited)")
_NEGATION = re.compile(r"\b(no|not|none?|never|without|pending|needs?|to be|false)\b")
_PROBABILITY_WORD = re.compile(r"^(probability|proba|prob|pp|p)(?=.)|(probability|proba|prob)$")
_FEWEST_PROBABILITIES = 3


def probability_columns(headings: Sequence[str]) -> dict[int, int]:
    """Map the index of each column that is headed by a stage, as `p_N1` is, to that stage."""
    words = (_PROBABILITY_WORD.sub("", normalise_text(heading)) for heading in headings)
    stages = enumerate(map(stage_of_word, words))
    return {index: stage for index, stage in stages if stage is not None and stage != UNSCORED}


def author_of_table(stage_heading: str, other_headings: Sequence[str], titles: str) -> Author:
    """Return who gave a table's stages, judged by their heading, other headings and its titles."""
    heading = normalise_text(stage_heading)
    if MODEL_HEADING.search(heading):
        return "model"
    if _MANUAL_HEADING.search(heading):
        return "scorer"
    others = set(map(normalise_text, other_headings))
    has_probabilities = len(probability_columns(other_headings)) >= _FEWEST_PROBABILITIES
    has_confidence = any(re.match(r"confidence|prob(a|s?$)", word) for word in others)
    # A model's table stays one when its column is renamed, or when only the marks are kept.
    if has_probabilities or has_confidence or {"epoch", "onset", "checked"} <= others:
        return "model"
    if SCORER_HEADING.search(heading):
        return "scorer"
    lines = titles.lower().splitlines()
    is_corrected = any(_SCORER_TITLE.search(line) and not _NEGATION.search(line) for line in lines)
    return "model" if _MODEL_TITLE.search(titles.lower()) and not is_corrected else "unstated"


def checksum(stages: NDArray[np.int64]) -> str:
    """Return the CRC-32 of stages, which shows later whether anybody has changed one."""
    return f"{zlib.crc32(stages.astype(np.int8).tobytes()):08x}"


def is_named_as_a_models(path: Path) -> bool:
    """Return whether a file's name has an ending of a model's output, such as `_pred`."""
    return bool(_MODEL_NAME.search(path.stem.lower()))
