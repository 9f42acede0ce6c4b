"""A run's teacher and its student alone as ONNX files, made when they are first asked for."""

from dataclasses import replace
from pathlib import Path

from stgraph_kd import cache
from stgraph_kd.errors import InputError
from stgraph_kd.runs import Run
from stgraph_kd.staging import Stager
from stgraph_kd.staging.card import ModelCard


def cached_onnx_path(run: Run, name: str) -> Path:
    """Of `teacher` or `scratch`. The first time takes torch and a few seconds."""
    weights = run.file(f"{name}.safetensors")
    path = cache.entry(cache.file_digest(weights), ModelCard.format, suffix=".onnx")
    if not path.exists():
        from stgraph_kd.training.torch_state import training_state

        with training_state():
            cache.save(path, _convert(run, weights, name))
    return path


def _convert(run: Run, weights: Path, name: str) -> bytes:
    from stgraph_kd.exporting.model_card import make_card
    from stgraph_kd.exporting.onnx_file import to_onnx
    from stgraph_kd.models import load_network
    from stgraph_kd.models.catalogue import ADAPTED, read_spec

    if read_spec(weights).model == ADAPTED:
        raise InputError(f"{weights} is a model of your own, which only its adapter can build.")
    network = load_network(weights)
    student = Stager(run.file("student.onnx"), threads=1).card
    if name != "teacher":
        return to_onnx(network, replace(student, format=ModelCard.format, failures=[]))
    if stored := run.results.get("teacher_card"):
        return to_onnx(network, ModelCard(**stored | {"format": ModelCard.format}))
    # Before format 3, a run noted only what its student's channels were like.
    requests = dict(zip(student.channels, student.requests, strict=True))
    card = make_card(network, requests, [], any_montage=False)
    known = dict(zip(student.channels, student.typical, strict=True))
    typical = [known.get(name, own) for name, own in zip(card.channels, card.typical, strict=True)]
    return to_onnx(network, replace(card, typical=typical))
