"""What has failed on Windows, as one script. `.ci/windows` runs it under Wine."""

import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

import stgraph_kd

COMMAND = sys.executable, "-m", "stgraph_kd"
STUDY = {"trials": 4, "passes": 6, "teacher_width": 8, "student_width": 4, "workers": 2}


def wait_until(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.05)


def check_a_study_and_a_second_model():
    results = stgraph_kd.study("nights", "unbroken", **STUDY)
    assert [trial["state"] for trial in results["trials"]] == ["complete"] * 4
    assert Path("unbroken/report.html").exists()
    # This one needs another preprocessing of nights whose cache is still mapped.
    stgraph_kd.train("nights", "second", encoder="cnn", passes=1, method="scratch", report=False)
    assert Path("second/student.onnx").exists()


def check_a_killed_study_leaves_no_worker_and_resumes():
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in STUDY.items()]
    call = [*COMMAND, "tune", "nights", "--out", "killed", "--no-report", *flags]
    study = subprocess.Popen(call)
    wait_until(Path("killed/work/trial-01.safetensors").exists, 600)
    workers = psutil.Process(study.pid).children(recursive=True)
    study.kill()
    assert workers and not Path("killed/results.json").exists()
    assert not psutil.wait_procs(workers, 60)[1]
    subprocess.run(call, check=True)
    weights = [Path(run, "student.safetensors").read_bytes() for run in ("killed", "unbroken")]
    assert weights[0] == weights[1]


def check_staging():
    for model in ("unbroken", "sleep-edf"):
        call = [*COMMAND, "stage", model, "nights", "--out", f"by {model}", "--edf"]
        subprocess.run(call, check=True)
        table = Path(f"by {model}/sim0-001.csv").read_text()
        assert len(table.splitlines()) == 1 + 60


if __name__ == "__main__":
    assert sys.platform == "win32"
    os.environ["STGRAPH_KD_CACHE"] = str(Path("cache").absolute())
    stgraph_kd.simulate("nights", subjects=4, hours=0.5, channels=["F3-M2", "C3-M2", "O1-M2"])
    check_a_study_and_a_second_model()
    check_a_killed_study_leaves_no_worker_and_resumes()
    check_staging()
    print("All passed on", sys.getwindowsversion())
