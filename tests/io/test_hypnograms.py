import json
from datetime import datetime

import openpyxl
import pytest

from stgraph_kd import InputError, InputWarning
from stgraph_kd.io import find_nights, read_hypnogram, read_night
from tests.io.files import STAGES, names, write_edf

CLOCKS = ["23:59:00", "23:59:30", "00:00:00", "00:00:30", "00:01:00", "00:01:30"]
TWELVE = [f"{c.replace('23:', '11:')} PM" if c[0] == "2" else f"12{c[2:]} AM" for c in CLOCKS]
CODES = [0, 1, 2, 3, 4, 2]


def lines(template, *columns, head=""):
    rows = zip(range(6), range(0, 180, 30), *columns, strict=True)
    return head + "".join(
        template.format(*row[2:], i=row[0], n=row[0] + 1, t=row[1], e=row[1] + 30) + "\n"
        for row in rows
    )


def dated(before, after):
    return [before] * 2 + [after] * 4


WONAMBI = ["Wake", "NREM1", "NREM2", "NREM3", "REM", "NREM2"]
EXPORTS = {
    "bare": lines("{}", STAGES),
    "titled list": lines("{}", STAGES, head="Hypnogram of night 3\n\n"),
    "yasa text": lines("{}.0", CODES, head="# made by YASA\n"),
    "yasa csv": lines("{i},{},0.93", STAGES, head=",Stage,Confidence\n"),
    "pandas series": lines("{i},{}", CODES, head=",stage\n"),
    "luna": lines(
        "{}\t.\t.\t{t}.000\t{e}.000\t.",
        STAGES,
        head="class\tinstance\tchannel\tstart\tstop\tmeta\n",
    ),
    "wonambi": lines(
        "{},{t},{e},{},Good",
        CLOCKS,
        WONAMBI,
        head="Wonambi v7\nclock start time,start,end,stage,quality\n",
    ),
    "remlogic 12 h": lines(
        "{}\tSLEEP-{}\t30",
        TWELVE,
        ["S0", "S1", "S2", "S4", "REM", "S2"],
        head="Events Included:\nSLEEP-S0\n\nTime [hh:mm:ss]\tEvent\tDuration[s]\n",
    ),
    "domino": lines(
        "{},000; {}",
        CLOCKS,
        STAGES,
        head=(
            "Signal ID: SchlafProfil\\profil\nStart Time: 01.03.2021 23:59:00\nUnit: \nEvents "
            "list: N4,N3,N2,N1,REM,Wake,Movement\nRate: 30 s\n\n"
        ),
    ),
    "hmc": lines(
        "01.03.21, {}, {t}, 30, Sleep stage {}, ",
        [c.replace(":", ".") for c in CLOCKS],
        STAGES,
        head=(
            "Date, Time, Recording onset, Duration, Annotation, Linked channel\n01.03.21, "
            "23.59.00, 0, 0, Lights off, \n"
        ),
    ),
    "iso dates": lines(
        "{}T{},{}", dated("2021-03-01", "2021-03-02"), CLOCKS, STAGES, head="time,stage\n"
    ),
    "us dates": lines(
        "{} {};{}", dated("3/1/2021", "3/2/2021"), TWELVE, STAGES, head="Start;Stage\n"
    ),
    "spelt dates": lines(
        '"{} {}",{}', dated("Mar 1, 2021", "Mar 2, 2021"), CLOCKS, STAGES, head="time,stage\n"
    ),
    "foreign header": lines("{};{};30", CLOCKS, STAGES, head="Aanvang;Gebeurtenis;Duur\n"),
    "decimal commas": lines("{t},0;30,0;{}", STAGES, head="Night 3;;\n;;\nONSET;DURATION;STAGE\n"),
    "no header": lines("{t} 30 {}", STAGES),
    "epoch numbers": lines("{n}|{}", CODES, head="Epoch|Stage\n"),
    "serial dates": lines(
        "{:.6f},{}", [44257 + (30 * n - 60) / 86400 for n in range(6)], STAGES, head="start,stage\n"
    ),
    "milliseconds": lines("{t}000,{}", STAGES, head="onset [ms],stage\n"),
}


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
