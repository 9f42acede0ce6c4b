"""The command `python -m stgraph_kd.tune DATA --out RUN`. In Python, call `stgraph_kd.study`."""

import sys

from stgraph_kd.cli import main

if __name__ == "__main__":
    main(["tune", *sys.argv[1:]])
