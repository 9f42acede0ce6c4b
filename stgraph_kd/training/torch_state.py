"""Torch's global state: set for repeatable training, and handed back to the caller as it was."""

import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch

from stgraph_kd.errors import InputError
from stgraph_kd.memory import keep_freed_memory

# Trainings in two threads would draw from one generator, so they take turns.
_TRAINING_LOCK = threading.RLock()
_CPU = torch.device("cpu")


def choose_device(name: str | torch.device) -> torch.device:
    name = str(name)
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name):
        raise InputError(f"--device takes cpu, cuda or cuda:N, not {name!r}.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"This torch finds no {name}. Use --device cpu.")
    return device


def derive_seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])


def seed_torch(seed: int, device: torch.device) -> None:
    """Seed the CPU and `device` only, where `torch.manual_seed` would seed every device."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


@contextmanager
def training_state(device: torch.device = _CPU) -> Iterator[None]:
    """Turn gradients on and default to float32 on the CPU, and restore the caller's state after.

    The random generators and the number of threads are restored too.
    """
    with _TRAINING_LOCK, ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        # Cast weights are cached until the outermost block ends, and would hide every update.
        for kind in {"cpu", device.type}:
            stack.enter_context(torch.autocast(kind, enabled=False, cache_enabled=False))
        on_cuda = device.type == "cuda"
        stack.enter_context(torch.random.fork_rng([device] if on_cuda else [], device_type="cuda"))
        if on_cuda:
            _make_cuda_repeatable(stack)
        keep_freed_memory()
        yield


def _make_cuda_repeatable(stack: ExitStack) -> None:
    """Use deterministic kernels, and full float32 so that a GPU's answers are those of a CPU."""
    stack.callback(
        torch.use_deterministic_algorithms,
        torch.are_deterministic_algorithms_enabled(),
        warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
    )
    # A user's own model may need a kernel that has no deterministic form.
    torch.use_deterministic_algorithms(True, warn_only=True)
    # `cudnn.flags` would raise once the caller has set any `fp32_precision`.
    settings = [
        (torch.utils.deterministic, "fill_uninitialized_memory", False),
        (torch.backends.cudnn, "benchmark", False),
        (torch.backends.cudnn.conv, "fp32_precision", "ieee"),  # type: ignore[attr-defined]
        (torch.backends.cudnn.rnn, "fp32_precision", "ieee"),
        (torch.backends.cuda.matmul, "fp32_precision", "ieee"),
    ]
    for owner, name, value in settings:
        stack.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)
