from pathlib import Path

import pytest

from nearmem.models.machine import load_machine

ROOT = Path(__file__).parents[1]


def recnmp(source=None, settings=()):
    """As `load_machine`, from the small machine: eight units in RTL are quicker than 32."""
    return load_machine(source, settings, start="recnmp")


def need_torch():
    """PyTorch, or else a skip of the test or the module that asks for it."""
    torch = pytest.importorskip("torch", reason="needs PyTorch: .venv/bin/pip install torch")
    torch.set_num_threads(1)  # its idle threads spin, which slows tests that run side by side
    return torch
