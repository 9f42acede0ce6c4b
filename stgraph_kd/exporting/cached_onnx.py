"""Converts a run's teacher or baseline to ONNX on first use, and caches the file."""

from dataclasses import replace
from pathlib import Path

from stgraph_kd import cache
from stgraph_kd.errors import InputError
from stgraph_kd.runs import Run
from stgraph_kd.staging import Stager
from stgraph_kd.staging.card import ModelCard


def cached_onnx_path(run: Run, name: str) -> Path:
    """Return the path of the run's "teacher" or "scratch" as ONNX, converting it on first use."""
    weights = run.file(f"{name}.safetensors")
    path = cache.entry(cache.file_digest(weights), ModelCard.format, suffix=".onnx")
    if not path.exists():
        from stgraph_kd.training.torch_state import training_state

        with training_state():
            cache.save(path, _convert_to_onnx(run, weights, name))
    return path


def _convert_to_onnx(run: Run, weights: Path, name: str) -> bytes:
    """Return the network in `weights` as a serialised ONNX model, with its metadata (the card)."""
    from stgraph_kd.exporting.model_card import make_card
    from stgraph_kd.exporting.onnx_file import to_onnx
    from stgraph_kd.models import load_network
    from stgraph_kd.models.catalogue import ADAPTED, read_spec

    if read_spec(weights).model == ADAPTED:
        raise InputError(f"{weights} is a model of your own, which only its adapter can build.")
    network = load_network(weights)
    student_card = Stager(run.file("student.onnx"), threads=1).card
    if name != "teacher":
        return to_onnx(network, replace(student_card, format=ModelCard.format, failures=[]))
    teacher_card = run.results.get("teacher_card")
    if teacher_card:
        return to_onnx(network, ModelCard(**teacher_card | {"format": ModelCard.format}))
    # Before format 3, a run stored the typical amplitudes of only the student's channels.
    requests = dict(zip(student_card.channels, student_card.requests, strict=True))
    card = make_card(network, requests, [], any_montage=False)
    typical = dict(zip(card.channels, card.typical, strict=True))
    typical.update(zip(student_card.channels, student_card.typical, strict=True))
    return to_onnx(network, replace(card, typical=[typical[name] for name in card.channels]))
