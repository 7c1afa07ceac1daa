"""An unchanged PyTorch model, with its embedding tables on the simulated hardware."""

import importlib.util

if not importlib.util.find_spec("torch"):
    raise ModuleNotFoundError("nearmem.torch needs PyTorch: pip install torch", name="torch")

from nearmem.torch.hardware import Hardware, offload
from nearmem.torch.recording import Recording, record

__all__ = ["Hardware", "Recording", "offload", "record"]
