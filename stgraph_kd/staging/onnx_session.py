"""Loading a serialised model into ONNX Runtime, for staging and for checking an export."""

from typing import Any

import onnxruntime

from stgraph_kd.staging.card import QUALITY

# The tags of ValueInfoProto.name, GraphProto.output and ModelProto.graph, innermost first.
_OUTPUT_PROTOBUF_TAGS = tuple(field << 3 | 2 for field in (1, 12, 7))


def open_session(model: bytes, threads: int = 0, *, optimised: bool = True) -> Any:
    """Load a serialised ONNX model into ONNX Runtime, on the CPU. Zero threads means all cores."""
    options = onnxruntime.SessionOptions()
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = threads
    # Threads that spin between nights would take the cores from reading the next.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # A memory pattern is cached for each length of night, so they would pile up over a folder.
    options.enable_mem_pattern = False
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def with_quality_output(model: bytes) -> bytes:
    """Return a serialised model with `QUALITY` added to its outputs.

    This needs no `onnx` package, because protocol buffers merge a message that is appended.
    """
    message = QUALITY.encode()
    for key in _OUTPUT_PROTOBUF_TAGS:
        message = bytes([key, len(message)]) + message
    return model + message
