"""Exports a trained network to ONNX or C, and measures its size and speed."""
