import csv
import shutil

import numpy as np
import pytest
from bs4 import BeautifulSoup
from playwright.sync_api import sync_playwright

import stgraph_kd
from stgraph_kd import report
from stgraph_kd.cli import main
from stgraph_kd.report.conclusions import conclusions
from stgraph_kd.runs import open_run
from tests.helpers.nights import edit_night, write_features
from tests.helpers.paths import TESTS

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


def test_the_page_opens_with_three_answers_and_explains_its_names(run):
    page = BeautifulSoup((run / "report.html").read_text(), "html.parser")
    questions = [heading.text for heading in page.select("h2")[:3]]
    assert questions == [question for question, _ in conclusions(open_run(run).results)]
    assert all(page.select(link["href"]) for link in page.select("nav a"))
    assert {"mutual", "scratch", "logit", "beta"} <= {word.text for word in page.select("dt")}
    assert "`" not in page.text and "<code>" not in page.text and page.select(".answer code")
    assert str(run.parents[1]) not in page.text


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
    stored = shutil.copytree(TESTS / name, tmp_path / name)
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
