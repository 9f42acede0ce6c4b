"""The manual's links lead somewhere, and its code runs."""

import re
import shlex
import shutil
import subprocess
import tomllib
from pathlib import Path

import mne
import numpy as np
import pytest

import stgraph_kd
from stgraph_kd.cli import main
from stgraph_kd.config import CompareSettings, TuneSettings
from stgraph_kd.config.parsing import make_settings
from stgraph_kd.distill.methods import Mutual
from stgraph_kd.runs import open_run
from stgraph_kd.training.schedule import Schedule
from stgraph_kd.training.tensorboard_logger import TensorBoardLogger
from tests.helpers.paths import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.M | re.S)
    return [(language, code) for language, code in found if language in languages]


@each_page
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


@each_page
def test_config_files_hold_options_that_exist(page):
    for _, text in blocks(page, "toml"):
        options = tomllib.loads(text)
        options.pop("data", None)
        make_settings(CompareSettings if "variants" in options else TuneSettings, options)


def test_the_ranges_and_the_firmware_are_the_real_ones():
    ((_, text),) = blocks(ROOT / "docs/studies.md", "toml")
    ranges = {name: list(span) for name, span in Mutual().space().items()}
    assert ranges.items() <= tomllib.loads(text)["space"].items()
    ((_, code),) = blocks(ROOT / "docs/devices.md", "c")
    assert code in (ROOT / "examples/firmware.c").read_text()


def run_line(line):
    words = shlex.split(line, comments=True)
    if "--trial" in words:  # The reader takes its number from the report.
        words[words.index("--trial") + 1] = str(open_run(words[2]).results["front"][0]["trial"])
    if words[:3] == ["python", "-m", "stgraph_kd.tune"]:
        main(["tune", *words[3:]])
    elif words[0] == "stgraph-kd":
        main(words[1:])
    # CI does these by itself.
    elif words[0] not in ("pip", "make", "tensorboard"):
        subprocess.run(line, shell=True, check=True)


def run_page(page, names):
    for language, code in blocks(page, "sh", "python"):
        if language == "python":
            exec(code, names)
        else:
            for line in code.splitlines():
                run_line(line)


@pytest.fixture(scope="module")
def readers_files(tmp_path_factory):
    """What the pages take the reader to have."""
    folder = tmp_path_factory.mktemp("reader")
    montage = {"hours": 0.75, "channels": ("Fp1-M2", "C3-M2", "Fpz-Cz", "E1-M2")}
    nights = stgraph_kd.simulate(folder / "nights", subjects=7, **montage)
    for seed, name in enumerate(("unscored", "more-nights", "scored-nights"), 1):
        stgraph_kd.simulate(folder / name, subjects=2, seed=seed, **montage)
    shutil.copytree(ROOT / "examples", folder / "examples")
    shutil.copy(folder / "unscored/sim1-001.edf", folder / "night.edf")
    stgraph_kd.simulate(folder / "ISRUC-III", subjects=10, hours=0.5, layout="isruc")
    stgraph_kd.train(nights, folder / "trained", passes=30, teacher_width=16)
    for stager in ("usleep", "gssc"):
        stgraph_kd.stage(folder / "trained", nights, folder / stager)
    return folder


def readers_names():
    """The objects that the pages call the reader's own."""
    volts = np.random.default_rng(0).normal(0, 1e-5, (500, 4, 200))
    info = mne.create_info(["F3", "F4", "C3", "C4"], 100, "eeg")
    events = np.c_[np.arange(500), np.zeros(500, int), np.arange(500) % 2]
    names = {}
    exec(next(code for _, code in blocks(ROOT / "docs/pyg.md", "python") if "Net(" in code), names)
    return {
        "epochs": mne.EpochsArray(volts, info, events, verbose="error"),
        "device": np.random.default_rng(0).normal(0, 20, (200, 1, 64)),
        **{name: names[name] for name in ("teacher", "student", "loader")},
    }


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::stgraph_kd.InputWarning")
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "sh", "python") and page.name != "tutorial.md"],
    ids=lambda page: page.name,
)
def test_a_pages_code_runs(page, readers_files, tmp_path, monkeypatch):
    folder = shutil.copytree(readers_files, tmp_path / "reader")
    monkeypatch.chdir(folder)
    if "--out run" not in page.read_text():
        shutil.copytree("trained", "run")
    # The commands are the page's own, but they train for one pass and draw nothing.
    monkeypatch.setattr("stgraph_kd.report.page.write_report", lambda *_: None)
    for drawing in ("log_pictures", "log_graphs"):
        monkeypatch.setattr(TensorBoardLogger, drawing, lambda *_: None)
    plan = Schedule.plan
    monkeypatch.setattr(Schedule, "plan", lambda *a, **k: plan(*a, **k | {"passes": 1}))
    before = set(folder.rglob("*"))
    run_page(page, readers_names())
    assert set(folder.rglob("*")) > before


@pytest.mark.slow
def test_the_tutorial_prints_what_it_shows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    page = ROOT / "docs/tutorial.md"
    run_page(page, {})
    # Numbers depend on the machine.
    words = set(re.findall(r"[A-Za-z]{2,}", "".join(capsys.readouterr())))
    shown = set(re.findall(r"[A-Za-z]{2,}", "".join(text for _, text in blocks(page, "text"))))
    assert shown - words == set()
    assert open_run("comparison").results["methods"]["mutual"]["difference"]["macro_f1"] > 0.01
    assert Path("student.c").exists()
