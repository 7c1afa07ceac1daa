from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def need_torch():
    """PyTorch, or else a skip of the test or the module that asks for it."""
    return pytest.importorskip("torch", reason="needs PyTorch: .venv/bin/pip install torch")
