"""Real processes that fail or are killed, with SQLite and with a PostgreSQL server."""

import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import optuna
import pytest

from stgraph_kd.config import TuneSettings
from stgraph_kd.experiment.setup import set_up
from stgraph_kd.experiment.trainers import SleepTrainerFactory
from stgraph_kd.experiment.workers import worker_pool

TRIALS, PASSWORD = 10, "not-in-any-file"


@pytest.mark.slow
def test_a_workers_error_is_told(features, tmp_path, capsys):
    def fail(worker):
        raise MemoryError("no room")

    with (
        set_up([features], tmp_path / "run", TuneSettings(workers=2)) as experiment,
        worker_pool(SleepTrainerFactory(experiment), fail),
    ):
        told, deadline = "", time.monotonic() + 120
        while "MemoryError" not in told and time.monotonic() < deadline:
            time.sleep(0.1)
            told += capsys.readouterr().err
    assert "MemoryError: no room" in told


class Postgres:
    def __init__(self, folder):
        self.folder, self.programs = folder, max(Path("/usr/lib/postgresql").glob("*/bin"))
        # The server refuses to run as root.
        self.user = "postgres" if os.geteuid() == 0 else None
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.url = f"postgresql://tester:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        (folder / "password").write_text(PASSWORD)
        if self.user:
            shutil.chown(folder, self.user)
        self.call("initdb", "-U", "tester", "-A", "scram-sha-256", "--pwfile", "password")
        self.control("start")

    def call(self, program, *arguments):
        command = [self.programs / program, "-D", "data", *arguments]
        subprocess.run(
            command, cwd=self.folder, user=self.user, check=True, stdout=subprocess.DEVNULL
        )

    def control(self, action):
        self.call(
            "pg_ctl", action, "-l", "log", "-o", f"-h 127.0.0.1 -p {self.port} -k {self.folder}"
        )


@pytest.fixture
def postgres():
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(Path(folder))
        yield server
        server.control("stop")


def start(data, out, *flags, command="tune"):
    sizes = ["--passes", "20", "--teacher-width", "8", "--student-width", "4", "--threads", "1"]
    with out.with_suffix(".log").open("a") as log:
        arguments = [
            sys.executable,
            "-m",
            "stgraph_kd",
            command,
            data,
            "--out",
            out,
            *sizes,
            *flags,
        ]
        return subprocess.Popen(arguments, stdout=log, stderr=log, start_new_session=True)


def wait_for_work(process, out):
    """Until a training has written something new."""
    before, deadline = set(out.glob("tensorboard/**/events*")), time.monotonic() + 120
    while process.poll() is None and set(out.glob("tensorboard/**/events*")) == before:
        assert time.monotonic() < deadline
        time.sleep(0.02)


def wait_for_words(out, words, times):
    deadline = time.monotonic() + 120
    while out.with_suffix(".log").read_text().count(words) < times:
        assert time.monotonic() < deadline
        time.sleep(0.02)


def check(out, url):
    (name,) = optuna.get_all_study_names(url)
    trials = optuna.load_study(study_name=name, storage=url).trials
    assert len(trials) == len({json.dumps(trial.user_attrs) for trial in trials}) == TRIALS
    assert {trial.state.name for trial in trials} <= {"COMPLETE", "PRUNED"}
    told = [
        line[:8]
        for line in out.with_suffix(".log").read_text().splitlines()
        if line.startswith("trial-")
    ]
    assert len(told) == len(set(told))
    assert not any(
        PASSWORD.encode() in path.read_bytes() for path in out.parent.rglob("*") if path.is_file()
    )


def kill_five_times(data, out, flags):
    moments = random.Random(0)
    for kill in range(5):
        process = start(data, out, *flags)
        wait_for_work(process, out)
        time.sleep(moments.uniform(0, 1.5))
        assert process.poll() is None, "the study ended before it could be killed"
        # Alone, the first worker leaves its helper to notice.
        (os.killpg if kill % 2 else os.kill)(process.pid, signal.SIGKILL)
        process.wait()


@pytest.mark.slow
def test_five_kills_with_sqlite_change_nothing(features, tmp_path):
    flags = "--trials", str(TRIALS)
    kill_five_times(features, tmp_path / "run", (*flags, "--workers", "2"))
    assert start(features, tmp_path / "run", *flags, "--workers", "2").wait(300) == 0
    check(tmp_path / "run", f"sqlite:///{tmp_path}/run/study.db")
    assert start(features, tmp_path / "calm", *flags, "--workers", "1").wait(300) == 0
    killed, calm = (
        json.loads((tmp_path / name / "results.json").read_text()) for name in ("run", "calm")
    )
    assert (killed["trials"], killed["student"]) == (calm["trials"], calm["student"])


@pytest.mark.slow
def test_five_kills_and_a_restart_with_postgres_and_two_joining_commands(
    features, tmp_path, postgres
):
    out, flags = (
        tmp_path / "run",
        ("--trials", str(TRIALS), "--storage", postgres.url, "--workers", "1"),
    )
    kill_five_times(features, out, flags)
    began = out.with_suffix(".log").read_text().count("Estimated time")
    machines = [start(features, out, *flags) for _ in range(2)]
    # A command that finds no server at its start is refused.
    wait_for_words(out, "Estimated time", began + len(machines))
    postgres.control("stop")
    wait_for_words(out, "waiting for it", 1)
    postgres.control("start")
    assert [machine.wait(300) for machine in machines] == [0, 0]
    check(out, postgres.url.replace("postgresql", "postgresql+psycopg"))


@pytest.mark.slow
def test_two_commands_share_one_comparison_and_train_each_teacher_once(
    features, tmp_path, postgres
):
    out = tmp_path / "run"
    flags = (
        "--methods",
        "kd",
        "--folds",
        "2",
        "--seeds",
        "1",
        "--trials",
        "2",
        "--storage",
        postgres.url,
        "--workers",
        "1",
    )
    machines = [start(features, out, *flags, command="compare") for _ in range(2)]
    assert [machine.wait(300) for machine in machines] == [0, 0]
    assert len(list(out.glob("tensorboard/*/*/teacher/events*"))) == 2


@pytest.mark.slow
def test_ctrl_c_ends_quietly(features, tmp_path):
    process = start(features, tmp_path / "run", "--workers", "2")
    wait_for_work(process, tmp_path / "run")
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(30) == 130
    assert "Traceback" not in (tmp_path / "run.log").read_text()
