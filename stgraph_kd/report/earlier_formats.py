"""Stored results, as today's report reads them."""

from stgraph_kd.report.failures import find_failures
from stgraph_kd.runs import Predictions, Results, Run


def current_results(run: Run) -> Results:
    """Format 1 counted no luck of training in its intervals, and looked for no failures."""
    results = run.results
    if results["format"] > 1:
        return results
    for name, row in Predictions.of(run).scores("scratch").items():
        results["methods"][name] |= {k: row[k] for k in ("intervals", "difference") if k in row}
    results["student"] |= results["methods"][results["method"]]
    return results | {"failures": find_failures(results["student"])}
