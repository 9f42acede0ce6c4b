"""Simulated nights, for trying the tool and for tests. They say nothing about real accuracy."""

from stgraph_kd.simulation.cohort import simulate

__all__ = ["simulate"]
