import csv
import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import stgraph_kd
from stgraph_kd import report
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
        "heads",
        "distance",
        "movement",
        "similarities",
        "sensitivity",
    }
    assert (run / "report.html").read_text().count("<figure") == len(figures)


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
        assert len(widths) == 9 and min(widths) > 300
        assert HOSTILE[0] in page.inner_text("#methods-table")
        assert "not established" in page.inner_text(".verdict:not(.failures)")
    assert not dialogs and len([url for url in requests if not url.startswith("data:")]) == 1
