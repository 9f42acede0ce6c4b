import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from bs4 import BeautifulSoup
from PIL import Image
from playwright.sync_api import sync_playwright

import stgraph_kd
from stgraph_kd import report
from stgraph_kd.cli import main
from stgraph_kd.drawing.matrices import relative_to_uniform
from stgraph_kd.files import as_csv
from stgraph_kd.metrics.graphs import by_pair
from stgraph_kd.report.cells import (
    Interval,
    PValue,
    as_latex,
    percentage_points,
    with_numeric_intervals,
)
from stgraph_kd.report.conclusions import conclusions
from stgraph_kd.report.learned_graphs import stage_changes
from stgraph_kd.runs import open_run
from tests.conftest import edit_night, write_features

HOSTILE = ("<script>alert(1)</script>", "=1+1", r"\input{x}$\bad$")


@pytest.fixture(scope="module")
def hostile_run(tmp_path_factory):
    """Its subjects, channels and one variant have hostile names, and no night has REM."""
    folder = tmp_path_factory.mktemp("hostile")
    data = write_features(folder / "data", subjects=3, channels=HOSTILE)
    for path, name in zip(sorted(data.iterdir()), HOSTILE, strict=True):
        edit_night(
            path, subject=lambda _, name=name: name, stages=lambda s: np.where(s == "REM", "N2", s)
        )
    stgraph_kd.compare(
        data,
        folder / "run",
        folds=3,
        seeds=1,
        passes=2,
        workers=1,
        variants={HOSTILE[0]: {"beta": 1}},
    )
    return folder / "run"


def test_users_names_stay_text(hostile_run):
    assert "<script>" not in (hostile_run / "report.html").read_text()
    table = list(csv.DictReader((hostile_run / "tables/nights.csv").read_text().splitlines()))
    assert {row["subject"] for row in table} == {HOSTILE[0], "'=1+1", HOSTILE[2]}
    latex = (hostile_run / "tables/nights.tex").read_text()
    assert r"\textbackslash{}input\{x\}\$" in latex and "<" not in latex


def test_a_notebook_gets_the_pages_figures(run):
    figures = report.figures(run)
    assert set(figures) == {
        "differences",
        "confusion",
        "calibration",
        "nights",
        "hypnograms",
        "agreement",
        "curves",
        "heads",
        "stages",
        "distance",
        "movement",
        "similarities",
        "sensitivity",
        "quality",
        "outvoting",
    }
    assert (run / "report.html").read_text().count("<figure") == len(figures)
    for name, figure in figures.items():
        assert figure.get_figwidth() <= 7.2
        assert Image.open(run / f"figures/{name}.png").info["dpi"][0] == pytest.approx(300, abs=1)
        pdf = (run / f"figures/{name}.pdf").read_bytes()
        assert b"/FontFile2" in pdf and b"/Type3" not in pdf


def test_the_page_opens_with_three_answers_and_explains_its_names(run):
    page = BeautifulSoup((run / "report.html").read_text(), "html.parser")
    questions = [heading.text for heading in page.select("h2")[:3]]
    assert questions == [question for question, _ in conclusions(open_run(run).results)]
    assert all(page.select(link["href"]) for link in page.select("nav a"))
    assert {"mutual", "scratch", "logit", "beta"} <= {word.text for word in page.select("dt")}
    assert "`" not in page.text and "<code>" not in page.text and page.select(".answer code")
    assert str(run.parents[1]) not in page.text


@pytest.mark.parametrize(
    ("gap", "is_significant", "start"),
    [
        (0.02, True, "Yes. A gain over the baseline is significant: mutual +2.0 macro-F1."),
        (-0.02, True, "No. A drop below the baseline is significant: mutual -2.0 macro-F1."),
        (0.02, False, "This run cannot tell. A difference from the baseline is not significant: "),
    ],
)
def test_only_a_significant_difference_is_a_yes_or_a_no(run, gap, is_significant, start):
    results = open_run(run).results | {"command": "compare", "against_alone": None}
    results["methods"]["mutual"]["difference"] |= {"macro_f1": gap, "established": is_significant}
    assert conclusions(results)[1].lines[0].startswith(start)


def test_tables_keep_their_zeros_and_give_a_spreadsheet_numbers():
    interval = Interval(percentage_points(-0.01), percentage_points(0.02))
    table = [
        ["row", "score", "CI", "p"],
        ["a-b", percentage_points(0.77), interval, PValue(0.0002)],
    ]
    assert r"a-b & 77.0 & $-$1.0 to 2.0 & \textless{} 0.001" in as_latex(table)
    assert as_csv(with_numeric_intervals(table)).split() == [
        "row,score,CI", "from,CI", "to,p", "a-b,77.0,-1.0,2.0,0.0002",
    ]  # fmt: skip


def test_the_networks_cost_stands_apart_from_its_preprocessing(run):
    rows = csv.DictReader((run / "tables/costs.csv").read_text().splitlines())
    flops = {(row["network"], row["part"]): int(row["FLOPs"]) for row in rows}
    assert flops["teacher", "preprocessing"] == flops["student", "preprocessing"]
    assert flops["teacher", "network"] > 1.5 * flops["student", "network"]


def test_the_measured_row_shows_the_coupling_that_the_simulator_plants(run):
    arrays = open_run(run).read_arrays("graphs.npz")
    assert arrays["teacher_channels"].tolist()[:2] == ["F3-M2", "C3-M2"]
    w, n1, n2, n3, rem = stage_changes(arrays, "signal")[:, 0]
    assert n3 > n2 > max(w, n1, rem) and n3 - w > 0.3


def test_a_flat_graph_is_all_ones_whatever_its_degrees():
    star = np.array([[0, 0.5, 0.5], [1, 0, 0], [1, 0, 0]])
    np.testing.assert_array_equal(by_pair(relative_to_uniform(star)), [1, 1, np.nan])


@pytest.mark.slow
def test_the_report_is_written_again_and_keeps_what_was_changed(run, tmp_path, capsys):
    copy = shutil.copytree(run, tmp_path / run.name)
    (copy / "report.html").unlink()
    (copy / "tables/methods.tex").write_text("mine")
    main(["report", str(copy)])
    assert (copy / "report.html").read_bytes() == (run / "report.html").read_bytes()
    assert [path.read_text() for path in (copy / "kept-1").rglob("*.*")] == ["mine"]
    assert "Did distillation help?" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["format_1", "format_2", "format_3"])
@pytest.mark.slow
def test_a_run_of_a_released_format_gets_todays_report(name, tmp_path):
    stored = shutil.copytree(Path(__file__).with_name(name), tmp_path / name)
    results = (stored / "results.json").read_bytes()
    page = report.write(stored).read_text()
    assert all(f'<figure id="{each}"' in page for each in ("curves", "heads", "stages"))
    assert "This run cannot tell" in page and (stored / "results.json").read_bytes() == results


@pytest.mark.slow
def test_the_page_opens_in_a_browser_without_the_network(hostile_run):
    requests, dialogs = [], []
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update"]
        page = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=flags
        ).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("dialog", lambda dialog: dialogs.append(dialog.dismiss()))
        page.goto((hostile_run / "report.html").as_uri())
        widths = page.eval_on_selector_all(
            "img", "images => images.map(image => image.naturalWidth)"
        )
        assert len(widths) == 11 and min(widths) > 300
        assert HOSTILE[0] in page.inner_text("#methods-table")
        assert "not significant" in page.inner_text("#answer-2")
    assert not dialogs and len([url for url in requests if not url.startswith("data:")]) == 1
