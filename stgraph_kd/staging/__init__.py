"""Stages recordings with an exported student, in ONNX Runtime. Nothing here imports torch."""

from stgraph_kd.staging.folders import stage
from stgraph_kd.staging.result import Staging
from stgraph_kd.staging.stager import Stager
from stgraph_kd.staging.stream import Stream

__all__ = ["Stager", "Staging", "Stream", "stage"]
