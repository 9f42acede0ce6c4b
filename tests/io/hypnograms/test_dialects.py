"""Every export gives the stages that were written into it, or a refusal that names the cause."""

from datetime import datetime, timedelta
from itertools import groupby

import edfio
import mne
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stgraph_kd import InputError, InputWarning
from stgraph_kd.io import read_hypnogram, read_night
from stgraph_kd.io.hypnograms.dialects import DIALECTS
from tests.helpers.edf import CLOCK, names, write_edf

NIGHT = ["W", "W", "N1", "N2", "N2", "N2", "N3", "N3", "N2", "REM", "REM", "W"]
AASM = {"W": 0, "N1": 1, "N2": 2, "N3": 3, "REM": 4}
NSRR = AASM | {"REM": 5}
LUNA = "class\tinstance\tchannel\tstart\tstop\tmeta\n"


def bouts(stages):
    start = 0
    for stage, run in groupby(stages):
        end = start + 30 * len(list(run))
        yield stage, start, end
        start = end


def epochs(stages):
    return [(stage, 30 * n, 30 * n + 30) for n, stage in enumerate(stages)]


def table(head, row, spans=epochs):
    def write(stages):
        rows = [
            row.format(
                stage=stage,
                start=start,
                end=end,
                length=end - start,
                index=start // 30,
                number=start // 30 + 1,
                last=end // 30,
                count=(end - start) // 30,
                minutes=start / 60,
                aasm=AASM[stage],
                nsrr=NSRR[stage],
                flag=start // 30 % 2,
                clock=CLOCK + timedelta(seconds=start),
                until=CLOCK + timedelta(seconds=end),
                zero=datetime(1970, 1, 1) + timedelta(seconds=start),
            )
            for stage, start, end in spans(stages)
        ]
        return head.format(count=len(rows), seconds=30 * len(stages)) + "\n".join(rows) + "\n"

    return write


def seconds(stages):
    return [(stage, 0, 1) for stage in stages for _ in range(30)]


# The dialect, the file's suffix, the coding, and the writer.
EXPORTS = [
    (
        "Visbrain",
        ".txt",
        None,
        table("*Duration_sec\t{seconds}\n*Datafile\ta\n", "{stage}\t{end}", bouts),
    ),
    (
        "Elan",
        ".hyp",
        "isruc",
        table("time_base 1.0\nepoch_nb {count}\nepoch_list\n", "{nsrr}", seconds),
    ),
    ("Elan", ".txt", "isruc", table("time_base 30\nsampling_period 1/30\nepoch_list\n", "{nsrr}")),
    ("Luna", ".annot", None, table(LUNA, "{stage}\t.\t.\t{start}\t+{length}\t.", bouts)),
    ("Luna", ".annot", None, table("# W | wake\n", "{stage}\t.\te:{number}\te:{last}", bouts)),
    ("Luna", ".annot", None, table("", "{stage}\te:30:{number}\t.")),
    ("Luna", ".annot", None, table("", "{stage} 0+{zero:%H:%M:%S} ...")),
    (
        "Luna",
        ".annot",
        None,
        table(LUNA, "{stage}\t.\t.\t{clock:%H.%M.%S}\t{until:%H.%M.%S}\t.", bouts),
    ),
    (
        "MNE text",
        ".txt",
        None,
        table(
            "# MNE-Annotations\n# onset, duration, description\n", "{start},{length},{stage}", bouts
        ),
    ),
    (
        "MNE CSV",
        ".csv",
        None,
        table("onset,duration,description\n", "{zero},{length},{stage}", bouts),
    ),
    (
        "RemLogic",
        ".txt",
        None,
        table(
            "RemLogic Event Export\n\nSleep Stage\tTime [hh:mm:ss]\tEvent\tDuration[s]\n",
            "W\t{clock:%H:%M:%S}\tSLEEP-{stage}\t30",
        ),
    ),
    (
        "Domino",
        ".txt",
        None,
        table("Signal ID: profil\nRate: 30 s\n\n", "{clock:%H:%M:%S},000; {stage}"),
    ),
    (
        "Noxturnal",
        ".csv",
        None,
        table("Start Time,End Time,Event,Duration\n[],[],[],[s]\n", "{clock},{until},{stage},30"),
    ),
    (
        "Wonambi",
        ".csv",
        None,
        table(
            "Wonambi v7\nclock start time,start,end,stage\n",
            "{clock:%H:%M:%S},{start},{end},{stage}",
        ),
    ),
    ("YASA", ".csv", None, table("Epoch,Stage,Confidence\n", "{index},{stage},0.9")),
    (
        "HMC",
        ".txt",
        None,
        table(
            "Date, Time, Recording onset, Duration, Annotation\n",
            "{clock:%d.%m.%y, %H.%M.%S}, {start}, 30, Sleep stage {stage}",
        ),
    ),
    (
        "BOAS",
        ".tsv",
        None,
        table(
            "onset\tduration\tbegsample\tstage_hum\tstage_ai\n", "{start}\t30\t{start}01\t{aasm}\t2"
        ),
    ),
    (
        "WSC",
        ".txt",
        None,
        table("Epoch\tUser-Defined Stage\tCAST-Defined Stage\n", "{number}\t{nsrr}\t{flag}"),
    ),
    (
        "BIDS",
        ".tsv",
        None,
        table("onset\tduration\ttrial_type\tvalue\n", "{start}\t0.002\tComment/{stage}\t{flag}"),
    ),
    ("pandas", ".csv", "aasm", table(",0\n", "{index},{aasm}")),
    ("pandas", ".csv", "aasm", table("0\n", "{stage}")),
    ("GSSC", ".csv", None, table("Hypnogram of n\nEpoch,Time,Stage\n", "{index},{start}.0,{aasm}")),
    (
        "U-Sleep",
        ".tsv",
        None,
        table("init_sec\tduration_sec\tstage\n", "{start}\t{length}\t{stage}", bouts),
    ),
    ("U-Sleep", ".txt", None, table("EPOCH=30.0s\nSTART=1970/01/01-00:00:00\n", "{stage}")),
    ("U-Sleep", ".ids", None, table("", "{start},{length},{stage}", bouts)),
    ("YASA", ".csv", None, table("Epoch,YASA\n", "{index},{stage}")),
    (
        "WSC log",
        ".txt",
        None,
        table(
            f"{CLOCK - timedelta(minutes=3):%H:%M:%S}.00\tCALIBRATION\n"
            f"{CLOCK:%H:%M:%S}.00\tSTART RECORDING\n",
            "{clock:%H:%M:%S}.00\tSTAGE - {stage}",
        ),
    ),
    ("SleepTrip", ".txt", "nsrr", table("", "{nsrr}\t{flag}")),
    ("table", ".txt", "aasm", table("", "{aasm:.18e}")),
    ("table", ".txt", "aasm", table("", "{aasm}", seconds)),
    ("table", ".csv", None, table("epoch_start,epoch_end,stage\n", "{start},{end},{stage}")),
    ("table", ".csv", None, table("time (min),stage\n", "{minutes},{stage}")),
    ("table", ".csv", None, table("elapsed,stage\n", "{zero:%H:%M:%S},{stage}")),
    ("table", ".csv", None, table("time,stage\n", "{zero:%H:%M:%S},{stage}")),
    ("table", ".csv", None, table("Epoch,Time,Stage\n", "{number},{clock:%H:%M},{stage}")),
    ("table", ".csv", None, table("", "{start},{end},{stage}", bouts)),
    (
        "table",
        ".csv",
        None,
        table("Start Epoch,Length (epochs),Stage\n", "{number},{count},{stage}", bouts),
    ),
    ("table", ".csv", None, table(",Unnamed: 0,end,stage\n", "{index},{index},{end},{stage}")),
    ("table", ".csv", None, table("code,name\n", "{nsrr},{stage}")),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("dialects")


def test_each_dialect_has_an_export():
    assert {each.name for each in DIALECTS} < {name for name, *_ in EXPORTS}


@pytest.mark.parametrize(("dialect", "suffix", "coding", "write"), EXPORTS)
@settings(derandomize=True, database=None, max_examples=12, deadline=None)
@given(runs=st.lists(st.tuples(st.sampled_from(list(AASM)), st.integers(1, 4)), max_size=8))
def test_any_night_comes_back_as_it_was_written(folder, dialect, suffix, coding, write, runs):
    stages = [stage for stage, length in runs for _ in range(length)] + NIGHT
    path = folder / f"labels{suffix}"
    path.write_text(write(stages))
    night = read_night(write_edf(folder / "a.edf", stages=stages), path, coding=coding)
    assert (names(night.stages), night.start) == (stages, 0)
    assert read_hypnogram(path, coding).account.dialect == dialect


@pytest.mark.parametrize("began", [None, "2021-03-01 23:59:00"])
def test_what_mne_itself_saves(tmp_path, began):
    stages, starts, ends = zip(*bouts(NIGHT), strict=True)
    lengths = [end - start for start, end in zip(starts, ends, strict=True)]
    mne.Annotations(starts, lengths, stages, began).save(tmp_path / "a.txt")
    night = read_night(write_edf(tmp_path / "a.edf", stages=NIGHT), tmp_path / "a.txt")
    assert names(night.stages) == NIGHT


def read(tmp_path, text, coding=None):
    (tmp_path / "h.txt").write_text(text)
    return read_hypnogram(tmp_path / "h.txt", coding)


def with_n3_as(word, write):
    return write(NIGHT).replace("N3", word)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (with_n3_as("Deep", table("", "{clock:%H:%M:%S}; {stage}")), "Deep"),
        (with_n3_as("Djup", table("onset,event\n", "{start},{stage}", bouts)), "Djup"),
        (with_n3_as("Djup", table("start,end,event\n", "{start},{end},{stage}", bouts)), "Djup"),
        (with_n3_as("Tief", table("", "{stage}")), "line 7"),
        (table("start_epoch,end_epoch,stage\n", "{number},{last},{stage}", bouts)(NIGHT), "end_ep"),
        (table("stage,n_epochs\n", "{stage},{count}", bouts)(NIGHT), "'n_epochs', but no onsets"),
        (table("stage,stage_manual\n", "W,{stage}")(NIGHT), "'stage', 'stage_manual'"),
        (table("time,stage\n", "0.00{index:02},{stage}")(NIGHT), "not in seconds"),
        (",".join(NIGHT), "one line"),
        (with_n3_as("", table("", "{stage}")), "line 7, 8 is blank"),
        (table("", "{stage}\t{end}", bouts)(NIGHT), "column 2 may be a time"),
        (table("t,stage\n", "{start}00,{stage}")(NIGHT), "'t' may be a time"),
        (table("onset,stage\n", "{start}00,{stage}")(NIGHT), "3000-second"),
        (table("onset,stage\n", "{minutes},{stage}")(NIGHT), r"onset \[min\]"),
        (table("Stage,Duration\n", "{stage},{length}", bouts)(NIGHT), "no onsets"),
        (table("end,stage\n", "{end},{stage}", bouts)(NIGHT), "no onsets"),
        (table("time,stage\n", "{clock:%H:%M},{stage}")(NIGHT), "no seconds"),
        (table("night,stage\n", "{flag},{stage}")(NIGHT), "several recordings"),
        (table(",stage\n", "1{index:02},{stage}")(NIGHT), "counts from 100"),
        ("start,end,stage\n0,90,W\n30,120,N1\n", "two stages at 30"),
        ("time,stage\n01:59:00,W\n01:59:30,W\n03:00:00,W\n03:00:30,N1\n", "daylight saving"),
        ("time,stage\n02:59:00,W\n02:59:30,W\n02:00:00,W\n02:00:30,N1\n", "daylight saving"),
        ('stage,note\nW,"open\n' + "N1,a\n" * 9, "line 2 is not closed"),
    ],
)
def test_what_is_ambiguous_is_refused_by_name(tmp_path, text, reason):
    with pytest.raises(InputError, match=reason):
        read(tmp_path, text)


def test_an_unknown_word_can_be_a_stage_or_an_event(tmp_path):
    text = "onset,event\n0,W\n60,N2\n120,Toalett\n150,Djup\n210,W\n"
    stages = read(tmp_path, text, "Djup=N3,Toalett=event").epochs()
    assert names(stages) == ["W", "W", "N2", "N2", "N2", "N3", "N3", "W"]


def test_the_account_names_what_was_used_and_what_was_not(tmp_path):
    text = (
        "Lab 2\nonset,duration,event,hr\n0,60,W,70\n12,0,Lights off,0\n41,3,Wake,1\n60,30,N1,60\n"
    )
    account = read(tmp_path, text).account
    assert account.columns == [
        "stage from 'event'",
        "onset from 'onset'",
        "duration from 'duration'",
    ]
    assert account.passed_over == [
        "other events: Lights off (1)",
        "notes beside the scoring: Wake (1)",
        "columns that are not needed: 'hr'",
        "titles and comments, in line 1",
    ]


def test_notes_never_undo_the_scorer(tmp_path):
    scoring = [(start, end - start, stage) for stage, start, end in bouts(NIGHT)]
    notes = [(100.4, None, "Artifact"), (120, 30, "Movement"), (190, None, "REM"), (194, 5, "Wake")]
    annotations = [edfio.EdfAnnotation(*each) for each in scoring + notes]
    edfio.Edf([], annotations=annotations).write(tmp_path / "h.edf")
    assert names(read_hypnogram(tmp_path / "h.edf").epochs()) == NIGHT


def test_utc_offsets_carry_a_night_over_the_change_of_clocks(tmp_path):
    text = "time,stage\n2021-10-31T02:59:30+02:00,W\n2021-10-31T02:00:00+01:00,N1\n"
    assert names(read(tmp_path, text).epochs()) == ["W", "N1"]


def test_the_recording_settles_blank_lines_and_a_first_word(tmp_path):
    recording = write_edf(tmp_path / "a.edf", stages=NIGHT[:4])
    path = tmp_path / "h.txt"
    path.write_text("W\nW\n\nN1\nN2\n")
    assert names(read_night(recording, path).stages) == NIGHT[:4]
    path.write_text("W\n\nN1\nN2\n")
    with pytest.warns(InputWarning, match="blank lines"):
        assert names(read_night(recording, path).stages) == ["W", "?", "N1", "N2"]
    path.write_text("Vaken\nW\nN1\nN2\n")
    with pytest.raises(InputError, match="Vaken"):
        read_night(recording, path)


def test_midnight_or_elapsed_is_asked_where_both_fit(tmp_path):
    (tmp_path / "h.csv").write_text("time,stage\n00:00:00,W\n00:00:30,N1\n")
    with pytest.raises(InputError, match="midnight or the start"):
        read_night(write_edf(tmp_path / "a.edf"), tmp_path / "h.csv")


def test_a_blanked_date_keeps_the_time_of_day(tmp_path):
    recording = write_edf(tmp_path / "a.edf", stages=NIGHT)
    recording.write_bytes(recording.read_bytes().replace(b"01.03.21", b"00.00.00"))
    (tmp_path / "h.csv").write_text(table("time,stage\n", "{clock},{stage}")(NIGHT))
    assert names(read_night(recording, tmp_path / "h.csv").stages) == NIGHT


def test_alice_gives_its_scorer_and_not_its_machine(tmp_path):
    def staging(who, changes):
        stages = "".join(f'<Stage Type="{stage}" Start="{at}"/>' for stage, at in changes)
        return f"<{who}Staging><AASM>{stages}</AASM></{who}Staging>"

    scorer = staging("User", [("Wake", 0), ("NonREM2", 60), ("REM", 120)])
    text = f'<Study xmlns="urn:alice">{scorer}{staging("Machine", [("REM", 0)])}</Study>'
    (tmp_path / "h.rml").write_text(text)
    assert names(read_hypnogram(tmp_path / "h.rml").epochs()) == ["W", "W", "N2", "N2", "REM"]


def test_a_spreadsheets_errors_are_unscored_and_an_end_mark_closes_the_last_bout(tmp_path):
    assert names(read(tmp_path, "W\n#N/A\n#WERT!\nN1\n").epochs()) == ["W", "?", "?", "N1"]
    changes = read(tmp_path, "onset,event\n0,W\n60,N1\n120,REM\n210,End\n")
    assert names(changes.epochs()) == ["W", "W", "N1", "N1", "REM", "REM", "REM"]
