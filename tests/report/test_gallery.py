import numpy as np
import pytest
from PIL import Image

from stgraph_kd import report, train
from stgraph_kd.report import figures
from tests.helpers.nights import edit_night
from tests.helpers.training import QUICK


@pytest.mark.parametrize("trimmed", ["by us", "before", "not"])
@pytest.mark.slow
def test_trimmed_nights_get_no_agreement_of_latency_and_efficiency(features, tmp_path, trimmed):
    for number, path in enumerate(sorted(features.iterdir())):
        wake = 20 if trimmed == "before" else 20 + number
        edit_night(path, stages=lambda s, n=wake: np.array(["W"] * n + ["N2", *s[n + 1 :]]))
    trim = 5 if trimmed == "by us" else None
    train(features, tmp_path / "run", method="scratch", test_share=0.5, trim_wake=trim, **QUICK)
    titles = " ".join(axis.get_title() for axis in figures(tmp_path / "run")["agreement"].axes)
    assert "total sleep" in titles
    assert ("sleep latency" in titles) == ("efficiency" in titles) == (trimmed == "not")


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
