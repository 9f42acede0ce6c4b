"""Hypnograms and probabilities as other programs write them, and a way to edit our table."""

import csv

import numpy as np

from tests.helpers.edf import STAGES

CLOCKS = ["23:59:00", "23:59:30", "00:00:00", "00:00:30", "00:01:00", "00:01:30"]
TWELVE = [f"{c.replace('23:', '11:')} PM" if c[0] == "2" else f"12{c[2:]} AM" for c in CLOCKS]
CODES = [0, 1, 2, 3, 4, 2]
WONAMBI = ["Wake", "NREM1", "NREM2", "NREM3", "REM", "NREM2"]
HYPNOGRAM = ["W", "W", "N1", "N2", "W", "?", "W", "N2", "N3", "W", "REM", "REM", "W", "W"]
PROBABILITIES = np.random.default_rng(0).dirichlet(np.ones(5), 6).round(4)


def lines(template, *columns, head=""):
    rows = zip(range(6), range(0, 180, 30), *columns, strict=True)
    return head + "".join(
        template.format(*row[2:], i=row[0], n=row[0] + 1, t=row[1], e=row[1] + 30) + "\n"
        for row in rows
    )


def dated(before, after):
    return [before] * 2 + [after] * 4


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


def edit_table(path, change):
    with path.open() as file:
        rows = [row | {"checked": ""} for row in csv.DictReader(file)]
    change(rows)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
