import csv

from stgraph_kd.files import as_csv
from stgraph_kd.report.cells import (
    Interval,
    PValue,
    as_latex,
    percentage_points,
    with_numeric_intervals,
)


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
