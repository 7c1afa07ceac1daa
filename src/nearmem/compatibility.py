"""Keeps the modules that the first release's manual named importable at their old paths."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

_POLICIES = "nearmem.host_driver.embedding.frugal.policies"
_MOVED = {
    "nearmem.sims.dma": __name__,
    "nearmem.sims.pool": __name__,
    "nearmem.host_driver.blocks.dma": "nearmem.host_driver.blocks.dma.api",
    "nearmem.host_driver.blocks.pool": "nearmem.host_driver.blocks.pool.api",
    "nearmem.host_driver.frugal": "nearmem.host_driver.embedding.frugal",
    "nearmem.host_driver.frugal.policies": _POLICIES,
    "nearmem.host_driver.frugal.policies.flushing": f"{_POLICIES}.flushing",
}


class _OldPaths:
    """An importer of modules that look their names up in the new place. Two of the old paths are
    now packages, whose own modules are still found in their folders."""

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        if name not in _MOVED:
            return None
        spec = ModuleSpec(name, self)  # type: ignore[arg-type]
        spec.submodule_search_locations = [
            str(Path(__file__).parent.joinpath(*name.split(".")[1:]))
        ]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        def moved(name: str) -> Any:
            if name.startswith("__"):
                raise AttributeError(name)
            home = importlib.import_module(_MOVED[module.__name__])
            return getattr(home, "UnitTable" if name == "Table" else name)

        vars(module)["__getattr__"] = moved


def install() -> None:
    sys.meta_path.insert(0, _OldPaths())


class _Simulated:
    """What `open_dma` and `open_pool` gave: the block as `dma` or `units`, and facts about it."""

    def __init__(self, block: Any, parts: tuple[list[str], list[str]]) -> None:
        self.dma = self.units = block
        self.bus, (self.rtl_parts, self.modelled_parts) = block.bus, parts

    @property
    def rtl_cycles(self) -> Any:
        return self.units.rtl_cycles

    def counters(self, device: int = 0) -> Any:
        if hasattr(self.dma, "devices"):
            return self.dma.counters(device)
        return [self.units.counters(unit) for unit in range(self.units.units)]


@contextmanager
def open_dma(setup: Any, devices: int) -> Iterator[_Simulated]:
    from nearmem.sims.blocks.dma import open as new

    with new.open_dma(setup, devices) as dma:
        yield _Simulated(dma, new.dma_parts(setup))


@contextmanager
def open_pool(setup: Any, ranks: int) -> Iterator[_Simulated]:
    from nearmem.sims.blocks.pool import open as new

    with new.open_pool(setup, ranks) as units:
        yield _Simulated(units, new.pool_parts(setup))
