"""The whole machine."""

import math
from typing import Self

from pydantic import model_validator

from nearmem.models import arguments
from nearmem.models.errors import InputError
from nearmem.models.machine.card import CardConfig
from nearmem.models.machine.cxl import CxlConfig
from nearmem.models.machine.device import DeviceConfig
from nearmem.models.machine.dma import DmaConfig
from nearmem.models.machine.dpu import DpuConfig
from nearmem.models.machine.dram import MAX_RANKS, DramConfig
from nearmem.models.machine.energy import EnergyConfig
from nearmem.models.machine.host import HostConfig
from nearmem.models.machine.pcie import PcieConfig
from nearmem.models.machine.pool import PoolConfig
from nearmem.models.machine.section import Section
from nearmem.models.text import flattened

_SOCKET_GIB = 4096  # sixteen modules of 256 GiB, two on each of eight channels


class Machine(Section):
    """A block's RTL depends on its own section alone: `dpu`, `pool` or `dma`. The card's depends
    on `card`, `pool` and `dma`."""

    host: HostConfig = HostConfig()
    dpu: DpuConfig = DpuConfig()
    pool: PoolConfig = PoolConfig()
    dram: DramConfig = DramConfig()
    cxl: CxlConfig = CxlConfig()
    card: CardConfig = CardConfig()
    dma: DmaConfig = DmaConfig()
    pcie: PcieConfig = PcieConfig()
    device: DeviceConfig = DeviceConfig()
    energy: EnergyConfig = EnergyConfig()
    _given_keys: frozenset[str] = frozenset()
    _measured_keys: frozenset[str] = frozenset()

    @model_validator(mode="after")
    def _check_units(self) -> Self:
        if self.card.enabled and self.cxl.enabled:
            raise ValueError(
                "card.enabled and cxl.enabled are both on, but the pooling units are either on a "
                "card or in an expander"
            )
        return self

    @property
    def given_keys(self) -> frozenset[str]:
        """The keys that the user has changed, as opposed to a preset. Equality ignores them."""
        return self._given_keys

    @property
    def measured_keys(self) -> frozenset[str]:
        """Those of the given keys that `nearmem machine --measure` has set."""
        return self._measured_keys

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Machine) and vars(self) == vars(other)

    @property
    def ranks(self) -> int:
        """The machine's own ranks, which are the default of `--ranks`."""
        step = self.dram.channels * self.pool.ranks_per_unit
        return math.ceil(self.dram.ranks / step) * step

    @property
    def units(self) -> int:
        """The pooling units on those ranks, or on the card."""
        return self.card.units if self.card.enabled else self.ranks // self.pool.ranks_per_unit

    @property
    def has_two_drams(self) -> bool:
        """Whether the units' DRAM is behind a link, and the host has another of its own."""
        return self.card.enabled or (self.cxl.enabled and self.cxl.host_ranks > 0)

    @property
    def host_gib(self) -> float:
        """The host's own memory. A plain one of unknown size counts as large as its DRAM."""
        ranks = (self.cxl.enabled and self.cxl.host_ranks) or self.ranks
        return self.host.memory_gib or ranks * self.dram.rank_gib

    def changed(self, section: str, **keys: object) -> Self:
        """This machine with other values in one section, which are not checked."""
        return self.model_copy(update={section: getattr(self, section).model_copy(update=keys)})

    def differences(self, other: "Machine") -> dict[str, object]:
        """The dotted keys that `other` has differently, with this machine's values."""
        theirs = dict(flattened(other.model_dump()))
        return {key: value for key, value in flattened(self.model_dump()) if value != theirs[key]}

    def with_ranks(self, ranks: int | None) -> Self:
        """This machine with so many ranks, on as many of its channels as they fill evenly."""
        if ranks is None:
            return self
        ranks, per_unit = arguments.whole("ranks", ranks, 1, MAX_RANKS), self.pool.ranks_per_unit
        if ranks % per_unit:
            raise InputError(
                f"{ranks} ranks: expected a multiple of {per_unit}, which is pool.ranks_per_unit"
            )
        channels = max(n for n in range(1, self.dram.channels + 1) if ranks % (n * per_unit) == 0)
        return self.changed("dram", ranks=ranks, channels=channels)

    def channels_remark(self, ranks: int | None) -> list[str]:
        """A sentence if so many ranks leave some of the channels empty, or else none."""
        if (used := self.with_ranks(ranks).dram.channels) == self.dram.channels:
            return []
        users = "the host and the units have"
        if self.has_two_drams:
            users = "the host has" if self.card.enabled else "the expander has"
        return [
            f"With {ranks} rank{'s' * (ranks != 1)}, spread evenly, {users} "
            f"only {used} of the machine's {self.dram.channels} memory channels."
        ]

    def spills(self, table_bytes: float) -> bool:
        """Whether even the CPU must keep such tables in the expander, for want of room."""
        return self.cxl.enabled and self.has_two_drams and table_bytes > self._held()[0] * 2**30

    def capacity_remark(self, table_bytes: float, what: str = "The tables") -> list[str]:
        """A sentence for the verdict if the tables do not fit in host memory, or else none."""
        held_gib, holder = self._held()
        if (table_gib := table_bytes / 2**30) <= held_gib:
            return []
        return [
            f"{what} take {table_gib:,.1f} GiB and do not fit in the {held_gib:,.10g} GiB "
            f"{holder}; the figures assume that they do."
        ]

    def _held(self) -> tuple[float, str]:
        """The GiB of the host's own memory, and words for them."""
        if self.host.memory_gib:
            return self.host.memory_gib, "that this host has (host.memory_gib)"
        if not self.host.same_dram:
            return _SOCKET_GIB, "that one socket can take"
        ranks = (self.cxl.enabled and self.cxl.host_ranks) or self.ranks
        return self.host_gib, f"that this host has in {ranks} rank{'s' * (ranks > 1)}"
