import numpy as np
import pytest

from stgraph_kd import InputError
from stgraph_kd.io.external.tables import read_probabilities
from stgraph_kd.io.night import open_night
from stgraph_kd.staging import Staging
from tests.helpers.edf import write_edf
from tests.helpers.hypnograms import PROBABILITIES


def table(header, rows, separator=","):
    return "\n".join([header, *(separator.join(map(str, row)) for row in rows)])


@pytest.fixture
def night(tmp_path):
    return open_night(write_edf(tmp_path / "n.edf"), labelled=False)


def read(night, tmp_path, content, name="out.csv"):
    path = tmp_path / name
    if isinstance(content, np.ndarray):
        np.save(path := path.with_suffix(".npy"), content)
    else:
        path.write_text(content)
    return read_probabilities(path, night, None)[0]


@pytest.mark.parametrize(
    "content",
    [
        table("Epoch,WAKE,N1,N2,N3,REM", ([i, *row] for i, row in enumerate(PROBABILITIES))),
        table("epoch,N1,N2,N3,R,W", ([i, *row[1:], row[0]] for i, row in enumerate(PROBABILITIES))),
        table("W;N1;N2;N3;REM", 100 * PROBABILITIES, ";").replace(".", ","),
        Staging(PROBABILITIES.argmax(1), PROBABILITIES, (), None, slice(None)).as_csv().decode(),
        PROBABILITIES,
        3 * PROBABILITIES,
        np.repeat(PROBABILITIES, 30, 0),
    ],
    ids=["yasa", "old yasa", "percent", "ours", "u-sleep", "majority", "each second"],
)
def test_each_stagers_file_gives_the_same_probabilities(night, tmp_path, content):
    np.testing.assert_allclose(read(night, tmp_path, content), PROBABILITIES, atol=2e-4)


def test_stages_alone_are_sure_and_unscored_rows_say_nothing(night, tmp_path):
    stages = np.array([0, 1, 2, 3, 4, -1])
    expected = np.r_[np.eye(5), np.zeros((1, 5))]
    np.testing.assert_array_equal(read(night, tmp_path, stages), expected)
    np.testing.assert_array_equal(
        read(night, tmp_path, "Wake\nN1\nN2\nN3\nREM\n?", "a.txt"), expected
    )
    ours = Staging(stages, expected, (), None, slice(None)).as_csv().decode()
    np.testing.assert_array_equal(read(night, tmp_path, ours), expected)


def test_a_table_counts_from_the_recording_even_where_the_labels_begin_later(tmp_path):
    (tmp_path / "n.csv").write_text("onset,duration,stage\n60,30,N2\n90,90,N3")
    late = open_night(write_edf(tmp_path / "n.edf"), tmp_path / "n.csv")
    np.testing.assert_allclose(read(late, tmp_path, PROBABILITIES), PROBABILITIES[2:], atol=2e-4)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (PROBABILITIES[:3], "has 3 rows, and .*n.edf has 6 epochs"),
        (np.log(PROBABILITIES), "not logits"),
        (PROBABILITIES[:, :4], r"is \[6, 4\]"),
        (table("W,N1,N2,N3", PROBABILITIES[:, :4]), "one column for each"),
        (
            table("W,N1,N2,N3,REM", PROBABILITIES * [1, 1, 1, 1, 0]),
            "line 2: its probabilities add up",
        ),
        (
            table("Epoch,W,N1,N2,N3,REM", ([i, *PROBABILITIES[i]] for i in (0, 1, 2, 4, 5))),
            "line 5: its rows",
        ),
        (
            table(
                "W,N1,N2,N3,REM",
                [PROBABILITIES[0], ["x", *PROBABILITIES[1, 1:]], *PROBABILITIES[2:]],
            ),
            "line 3: .* no probabilities",
        ),
    ],
)
def test_a_table_that_does_not_fit_is_refused_by_name(night, tmp_path, content, reason):
    with pytest.raises(InputError, match=rf"out\.(csv|npy).*{reason}"):
        read(night, tmp_path, content)


def test_rows_that_say_nothing_move_no_other(night, tmp_path):
    rows = [",".join(map(str, row)) for row in PROBABILITIES]
    silent = ["W,N1,N2,N3,REM", ",,,,", rows[1], ",,,,", "0.2,0.2,0.2,0.2,0.2", *rows[4:]]
    expected = PROBABILITIES * np.array([0, 1, 0, 0, 1, 1])[:, None]
    np.testing.assert_allclose(read(night, tmp_path, "\n".join(silent)), expected, atol=2e-4)


def test_a_line_of_units_shifts_no_epoch(night, tmp_path):
    rows = [",".join(map(str, row)) for row in PROBABILITIES]
    numbered = ["Epoch,W,N1,N2,N3,REM", "-,-,-,-,-,-", *(f"{n},{r}" for n, r in enumerate(rows))]
    np.testing.assert_allclose(read(night, tmp_path, "\n".join(numbered)), PROBABILITIES, atol=2e-4)
    with pytest.raises(InputError, match="has 7 rows"):
        read(night, tmp_path, "\n".join(["W,N1,N2,N3,REM", "-,-,-,-,-", *rows]))
