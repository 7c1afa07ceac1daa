"""What both runs of the pooling experiment count in the same way: bytes, energy and the bound."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from nearmem.host_driver.pooling.demand import Demand
from nearmem.host_driver.pooling.tables import PlacedTables
from nearmem.models import energy
from nearmem.models.machine import Machine
from nearmem.models.machine.dram import BURST_BYTES
from nearmem.models.timing.pool import estimates as timing
from nearmem.models.units import PS_PER_S, seconds


@dataclass(frozen=True)
class Traffic:
    """The traffic of a finished run."""

    machine: Machine
    ranks: int
    demands: Sequence[Demand]
    host: Counter[str] = field(default_factory=Counter)
    """The counters of the host's `HostTables`."""
    tables: PlacedTables | None = None
    units: Sequence[Counter[str]] = ()
    """The counters of each unit of `tables`."""

    @property
    def link_bytes(self) -> int:
        return self._host_bytes + (self.tables.channel_bytes.total() if self.tables else 0)

    @property
    def fetched_bytes(self) -> int:
        return self.host["read_bytes"] + BURST_BYTES * self.total("read_bursts") + self._rewritten

    @property
    def written_bytes(self) -> int:
        written_bytes = self.host["written_bytes"] + BURST_BYTES * self.total("write_bursts")
        return written_bytes + self._rewritten

    @property
    def activates(self) -> int | None:
        """None on a board, which has no DRAM. A row that the host rewrites opens its page twice."""
        if any("activates" not in unit and unit["read_bursts"] for unit in self.units):
            return None
        rewritten = self.tables.host.rewritten_rows.total() if self.tables else 0
        return self.host["activates"] + self.total("activates") + 2 * rewritten

    def total(self, counter: str) -> int:
        return sum(unit[counter] for unit in self.units)

    def counters(self) -> dict[str, int | None]:
        shapes = [demand.shape for demand in self.demands]
        return {
            "lookups": sum(len(demand.bags.indices) for demand in self.demands),
            "used_bytes": self._used_bytes,
            "fetched_bytes": self.fetched_bytes,
            "written_bytes": self.written_bytes,
            "activates": self.activates,
            "load_bytes": sum(shape.rows * shape.row_bytes for shape in shapes),
        }

    def metrics(self, latencies_ps: Sequence[int]) -> dict[str, float]:
        p50_ps, p99_ps = np.percentile(latencies_ps, [50, 99], method="inverted_cdf").tolist()
        return {
            "bound_s": max(self.least_ps().values()) / PS_PER_S,
            "p50_s": p50_ps / PS_PER_S,
            "p99_s": p99_ps / PS_PER_S,
            "fetched_bytes": self.fetched_bytes,
            "used_bytes": self._used_bytes,
        }

    def least_ps(self) -> dict[str, float]:
        """The time that the bytes of the busiest "channel" and "rank", of the CXL "link" and of
        the host's "cache" take at its peak rate. The host's misses count as evenly spread."""
        machine, tables = self.machine, self.tables
        down_bytes, up_bytes = self.host["written_bytes"], self.host["read_bytes"]
        channel_bytes, rank_bytes = self._host_bytes / machine.dram.channels, 0.0
        if tables:
            down_bytes += tables.command_bytes + self._rewritten
            up_bytes += tables.unit_bytes.total() - tables.command_bytes + self._rewritten
            channel_bytes += max(tables.channel_bytes.values(), default=0)
            rank_bytes = self._host_bytes / len(self.units) + max(
                BURST_BYTES * (unit["read_bursts"] + unit["write_bursts"])
                + 2 * tables.host.rewritten_bytes[number]
                for number, unit in enumerate(self.units)
            )
        return {
            "channel": timing.bus_ps(machine, channel_bytes),
            "rank": timing.bus_ps(machine, rank_bytes),
            "link": machine.cxl.busy_ps(down_bytes, up_bytes),
            "cache": timing.host_cache_ps(machine, self.host["cache_bytes"]),
        }

    def energy_parts_j(self, time_ps: int, on_units: Sequence[int] = ()) -> energy.Parts:
        """`on_units` counts the look-ups of each table that the units served. The host's threads
        are busy for as long as they need to pass over their bytes, and wait for nothing."""
        machine, tables, time_s = self.machine, self.tables, seconds(time_ps)
        if (activates := self.activates) is None:
            return {}
        adds = multiplies = 0
        for demand, lookups in zip(self.demands, on_units, strict=False):
            values, trains = lookups * demand.shape.dim, demand.training and demand.in_unit
            is_scaled = demand.bags.weights is not None or demand.shape.row_format == "int8"
            # Training adds each gradient too, and multiplies and adds to change a row.
            adds += values * (1 + 2 * trains)
            multiplies += values * (is_scaled + trains * (1 + is_scaled))
        cache_bytes = self.host["cache_bytes"] + 2 * self._rewritten
        cache_bytes += tables.host.joined_bytes if tables else 0
        thread_s = machine.host.threads * seconds(timing.host_cache_ps(machine, cache_bytes))
        return energy.combined(
            energy.dram(
                machine,
                ranks=self.ranks,
                time_s=time_s,
                activates=activates,
                read_bytes=self.fetched_bytes,
                written_bytes=self.written_bytes,
            ),
            energy.channel(machine, self.link_bytes),
            energy.host(machine, thread_s=thread_s, cache_bytes=cache_bytes),
            energy.pooling_units(
                machine,
                units=len(self.units),
                time_s=time_s,
                adds=adds,
                multiplies=multiplies,
                cache_bursts=self.total("cache_hits") + self.total("cache_fills"),
            ),
        )

    @property
    def _host_bytes(self) -> int:
        return self.host["read_bytes"] + self.host["written_bytes"]

    @property
    def _rewritten(self) -> int:
        return self.tables.host.rewritten_bytes.total() if self.tables else 0

    @property
    def _used_bytes(self) -> int:
        """The bytes of the rows looked up, each as often as it is."""
        return sum(len(demand.bags.indices) * demand.shape.row_bytes for demand in self.demands)
