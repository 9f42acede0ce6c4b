import pytest

from stgraph_kd.report.conclusions import conclusions
from stgraph_kd.runs import open_run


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
