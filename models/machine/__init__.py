"""The machine description: every parameter of the simulated hardware and of what surrounds it."""

from nearmem.models.machine.description import Machine
from nearmem.models.machine.files import load_machine, machine_files, machine_toml, presets

__all__ = ["Machine", "load_machine", "machine_files", "machine_toml", "presets"]
