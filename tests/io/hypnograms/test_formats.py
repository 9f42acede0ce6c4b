import csv
import json
from datetime import datetime

import edfio
import numpy as np
import openpyxl
import pytest

from stgraph_kd import InputError, InputWarning
from stgraph_kd.io import find_nights, read_hypnogram, read_night
from tests.helpers.edf import STAGES, names, write_edf
from tests.helpers.hypnograms import CLOCKS, CODES, EXPORTS, dated, lines


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    return write_edf(tmp_path_factory.mktemp("night") / "a.edf")


def read(recording, tmp_path, text, coding=None):
    (tmp_path / "h.txt").write_text(text)
    return read_night(recording, tmp_path / "h.txt", coding=coding)


@pytest.mark.parametrize("export", EXPORTS)
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode(),
        lambda text: text.upper().replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.lower().replace("\n", "\r\r").encode("utf-16"),
    ],
    ids=["clean", "upper CRLF BOM", "lower CR UTF-16"],
)
def test_exports_give_the_same_stages_however_they_are_saved(recording, tmp_path, export, save):
    (tmp_path / "h.csv").write_bytes(save(EXPORTS[export]))
    night = read_night(recording, tmp_path / "h.csv", coding="aasm")
    assert (names(night.stages), night.start) == (STAGES, 0)


def test_a_workbook_with_a_title_and_real_times(recording, tmp_path):
    book = openpyxl.Workbook()
    for row in (["Sleep lab"], [], ["Time", "Stage"]):
        book.active.append(row)
    for day, clock, stage in zip(dated(1, 2), CLOCKS, STAGES, strict=True):
        book.active.append([datetime.fromisoformat(f"2021-03-0{day} {clock}"), stage])
    book.save(tmp_path / "h.xlsx")
    assert names(read_night(recording, tmp_path / "h.xlsx").stages) == STAGES


def test_labels_that_begin_before_the_recording_keep_their_grid(recording, tmp_path):
    night = read(recording, tmp_path, "23:58:10; W\n23:58:40; W\n23:59:10; N1\n23:59:40; N2\n")
    assert (night.start, names(night.stages)) == (10, ["N1", "N2", "?", "?", "?"])


def test_a_missing_row_is_a_hole_and_a_list_of_changes_is_not(recording, tmp_path):
    holed = read(recording, tmp_path, "onset,stage\n0,W\n30,N1\n90,N3\n120,REM\n150,N2\n")
    assert names(holed.stages) == ["W", "N1", "?", "N3", "REM", "N2"]
    changes = read(recording, tmp_path, "onset,stage\n0,W\n60,N1\n150,N2\n")
    assert names(changes.stages) == ["W", "W", "N1", "N1", "N1", "N2"]
    numbered = read(recording, tmp_path, "epoch,stage\n1,W\n2,N1\n4,N3\n")
    assert names(numbered.stages) == ["W", "N1", "?", "N3", "?", "?"]


def test_a_twelve_hour_clock_without_am_and_pm(tmp_path):
    recording = write_edf(tmp_path / "a.edf", clock=datetime(2021, 3, 2, 0, 59))
    night = read(recording, tmp_path, "12:59:00,W\n12:59:30,N1\n01:00:00,N2\n")
    assert names(night.stages)[:4] == ["W", "N1", "N2", "?"]


def test_a_hypnogram_of_another_date_is_doubted(recording, tmp_path):
    with pytest.warns(InputWarning, match="dated 2020"):
        read(recording, tmp_path, EXPORTS["iso dates"].replace("2021", "2020"))


def test_a_coding_can_be_spelt_out(recording, tmp_path):
    night = read(recording, tmp_path, "Vaken\n7\nN2\nN2\nN2\nN2\n", "vaken=W,7=REM")
    assert names(night.stages)[:3] == ["W", "REM", "N2"]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (lines("{}", CODES), "`coding`"),
        (lines("{t},{}", CODES, head="onset,value\n"), "`coding`"),
        ("W\nN1\nX\nN3\nREM\nN2\n", "line 3"),
        ("X\nN1\nN2\nN3\nREM\nN2\n", "line 1"),
        ("onset,duration,event\n0,30,Vaken\n30,30,Vaken\n60,30,N1\n", "Vaken"),
        ("onset,stage\n0,W\n20,N1\n40,N2\n60,N2\n80,N3\n", "20-second"),
        ("W\n" * 9, "20-second"),
        ("onset,anna,ben\n0,W,W\n30,N1,N2\n", "'anna', 'ben'"),
        ("onset,stage\n0,W\n0,N1\n30,N1\n", "two stages"),
        ("onset,stage\n0,W\n3O,N1\n60,N1\n", "line 3"),
        ("onset,stage\nn/a,W\n30,N1\n60,N1\n", "line 2"),
        ("onset,duration,stage\n0,9999999999,W\n", "limit"),
        ("time,stage\n15:00:00,W\n15:00:30,N1\n", "No label"),
        ("duration,stage\n4,W\n4,N1\n4,N1\n", "4-second pages"),
        ("W\nNREM\nNREM\nREM\n", "stands for several stages"),
        ("", "no sleep stages"),
    ],
)
def test_what_cannot_be_known_is_refused_with_its_cause(recording, tmp_path, text, reason):
    with pytest.raises(InputError, match=reason):
        read(recording, tmp_path, text)


def test_a_json_list(tmp_path):
    (tmp_path / "h.json").write_text(json.dumps([0, -1, 4]))
    assert names(read_hypnogram(tmp_path / "h.json", "aasm").epochs()) == ["W", "?", "REM"]


def test_grouped_thousands_are_not_decimals(tmp_path):
    (tmp_path / "h.csv").write_text('onset,stage\n960,W\n990,N1\n"1,020",N2\n')
    assert read_hypnogram(tmp_path / "h.csv").onsets.tolist() == [960, 990, 1020]


def test_serial_dates_beside_onsets_give_the_time_of_day(tmp_path):
    days = [44257 + (30 * n - 60) / 86400 for n in range(6)]
    (tmp_path / "h.csv").write_text(lines("{t},{},{:.6f}", STAGES, days, head="onset,stage,time\n"))
    assert read_hypnogram(tmp_path / "h.csv").began == 86_340


def test_a_line_break_in_a_heading_separates_its_words(tmp_path):
    (tmp_path / "h.csv").write_text('"onset\nmin",stage\n0,W\n0.5,N1\n1,N2\n')
    assert read_hypnogram(tmp_path / "h.csv").onsets.tolist() == [0, 30, 60]


def test_a_code_fence_around_a_pasted_file_is_no_row(recording, tmp_path):
    (tmp_path / "h.txt").write_text(f"```\n{EXPORTS['bare']}```\n")
    (tmp_path / "m.csv").write_text(
        f"```csv\nrecording,hypnogram,subject\n{recording},h.txt,a\n```"
    )
    (night,) = find_nights(tmp_path / "m.csv")
    assert names(read_hypnogram(night.hypnogram).epochs()) == STAGES


def test_a_wide_header_without_rows_holds_no_stages(recording, tmp_path):
    with pytest.raises(InputError, match="holds no sleep stages"):
        read(recording, tmp_path, "epoch,onset,stage,p_W,p_N1,p_N2,p_N3,p_REM,time,confidence\n")


def test_the_isruc_coding_names_the_chin_in_any_letter_case(tmp_path):
    recording = write_edf(tmp_path / "a.edf", labels=("C3-A2", "X1"))
    assert read(recording, tmp_path, EXPORTS["bare"], "ISRUC").channels == ("C3-M2", "Chin")


def independent_reading(path):
    kind = path.parent.name
    if kind == "sleep-edf":
        words = {"W": "W", "1": "N1", "2": "N2", "3": "N3", "4": "N3", "R": "REM"}
        notes = edfio.read_edf(path).annotations
        stages = ["?"] * int((notes[-1].onset + notes[-1].duration - notes[0].onset) // 30)
        for note in notes:
            first, count = int((note.onset - notes[0].onset) // 30), int(note.duration // 30)
            stages[first : first + count] = [words.get(note.text[-1], "?")] * count
        return stages
    if kind == "isruc":
        cells = openpyxl.load_workbook(path).worksheets[0]["B"][1:]
        return [{"R": "REM"}.get(cell.value, cell.value) for cell in cells]
    if kind == "nox":
        staged = {
            datetime.strptime(row[0], "%d/%m/%Y %H:%M:%S").timestamp(): row[2].replace("Éveil", "W")
            for row in csv.reader(path.read_text("utf-16").splitlines())
            if row[2] in ("Éveil", "N1", "N2", "N3", "REM")
        }
        return [staged.get(time, "?") for time in np.arange(min(staged), max(staged) + 1, 30)]
    if kind == "yasa":
        return path.read_text().split()
    if kind == "ucddb":
        return [["W", "REM", "N1", "N2", "N3", "N3"][int(c)] for c in path.read_text().split()]
    aasm = dict(enumerate(["W", "N1", "N2", "N3", "REM"]))
    if path.suffix == ".json":
        return [aasm[code] for code in json.loads(path.read_text())]
    rows = list(csv.DictReader(path.read_text().splitlines(), delimiter="\t"))
    if kind == "boas":
        return [aasm.get(int(row["stage_hum"]), "?") for row in rows]
    levels = dict(enumerate(["W", "REM", "N1", "N2", "N3"], 1))
    return [levels.get(int(row["staging"]), "?") for row in rows]


def test_real_hypnograms_agree_with_an_independent_reading(shared):
    patterns = ("*/*.edf", "*/*.xlsx", "*/*.csv", "*/*.txt", "*/*_events.tsv", "dod/*/*.json")
    paths = [path for pattern in patterns for path in (shared / "hypnograms").glob(pattern)]
    assert len(paths) == 25
    for path in paths:
        kind = path.relative_to(shared / "hypnograms").parts[0]
        coding = {"ucddb": "ucddb", "boas": "aasm", "dod": "aasm"}.get(kind)
        assert names(read_hypnogram(path, coding).epochs()) == independent_reading(path), path
