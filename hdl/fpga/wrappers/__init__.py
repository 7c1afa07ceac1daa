"""What `nearmem export --wrapper` adds to a block. Importing this takes no Amaranth."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from nearmem.hdl.lib.design import Design


class Wrapper(NamedTuple):
    blocks: tuple[str, ...]
    top: str | None
    """A Component that holds the block, or None for a wrapper that is written in Python."""


WRAPPERS = {
    "litex": Wrapper(("dpu", "pool"), None),
    "link-port": Wrapper(("dma",), f"{__name__}.link_port:DmaWithLinkPort"),
    "ultrascale-plus": Wrapper(("dma",), f"{__name__}.ultrascale_plus.top:UltraScalePlus"),
}


@dataclass(frozen=True)
class Wrapped(Design):
    """A block inside a wrapper, whose ports are its own."""

    block: Design
    wrapper: str

    @property
    def name(self) -> str:
        return f"{self.block.name}_{self.wrapper.replace('-', '_')}"

    def sources(self) -> list[Path]:
        return [*self.block.sources(), *super().sources()]


def wrapped(block: Design, wrapper: str) -> Wrapped:
    """`wrapper` is one of `WRAPPERS` that has a `top`."""
    return Wrapped(str(WRAPPERS[wrapper].top), block.config, block.registers, block, wrapper)
