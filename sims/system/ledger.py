"""The counts of what each part did in a run. Its energy, bound and bottleneck follow from them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from nearmem.models.machine import Machine
from nearmem.models.machine.sides import host_side, unit_side
from nearmem.models.timing.dpu.link import cpu_of
from nearmem.models.units import PS_PER_S
from nearmem.sims.system.events import MILLI, NANO, Event, Part, costs

Counts = Counter[tuple[Event, int | None]]
"""By event, and by the unit, device or DPU that it concerns. None spreads it evenly over all."""

# Refreshes, gaps on a bus and packets' headers keep these parts from ever being quite full.
_FULL = dict.fromkeys([Part.RANKS, Part.ACTIVATES, Part.CHANNELS], 0.85)
_FULL |= dict.fromkeys([Part.FAR_RANKS, Part.FAR_ACTIVATES, Part.FAR_CHANNELS], 0.85)
_FULL |= dict.fromkeys([Part.PCIE_IN, Part.PCIE_OUT], 0.85)
_UNEVEN = 1.3
_STANDBY_MHZ = 300  # the clock for which energy.pool_standby_mw is given


@dataclass
class Ledger:
    """The numbers of `ranks`, `units` and `devices` are those that are powered during the run."""

    machine: Machine
    ranks: int = 0
    units: int = 0
    devices: int = 0
    counts: Counts = field(default_factory=Counter)
    dpus: int = 0
    dpu_ranks: int = 0
    """These two are the most that work at one time."""
    has_far_memory: bool = False
    """Whether the run needs the expander or the card, and so pays for its power."""

    def add(self, event: Event, count: float, member: int | None = None) -> None:
        self.counts[event, member] += round(count)

    def total(self, *events: Event) -> int:
        return sum(count for (event, _), count in self.counts.items() if event in events)

    def members(self, part: Part) -> int:
        """How many of this part work side by side."""
        machine, far = host_side(self.machine), unit_side(self.machine)
        buses = (self.ranks or machine.ranks) // machine.pool.ranks_per_unit
        counts = {Part.CHANNELS: machine.dram.channels, Part.THREADS: machine.host.threads}
        counts |= dict.fromkeys([Part.RANKS, Part.ACTIVATES, Part.LANES], buses)
        if self.machine.has_two_drams:
            counts |= dict.fromkeys([Part.FAR_RANKS, Part.FAR_ACTIVATES, Part.LANES], far.units)
            counts[Part.FAR_CHANNELS] = far.dram.channels
        counts |= dict.fromkeys([Part.PCIE_IN, Part.PCIE_OUT, Part.DEVICES], self.devices)
        counts |= dict.fromkeys([Part.DPU_PIPELINES, Part.DPU_BANKS, Part.DPU_PORTS], self.dpus)
        counts[Part.DPU_BUSES] = self.dpu_ranks
        counts[Part.TRANSPOSING] = cpu_of(machine.dpu, self.dpu_ranks - 1) + 1
        return max(counts.get(part, 1), 1)

    def event_ps(self, part: Part) -> dict[Event, float]:
        """The time that each event takes of a part, if it is spread over all its members."""
        members, table = self.members(part), costs(self.machine).items()
        return {
            event: cost.time_ps / members
            for event, own in table
            for cost in own
            if cost.part is part
        }

    def busy_ps(self) -> dict[Part, float]:
        """For each part that was used, the time that its busiest member needs at its peak rate."""
        return {part: max(times_ps) for part, times_ps in self._times_ps().items()}

    def energy_parts_j(self, time_ps: float) -> dict[str, float]:
        machine, far, time_s = self.machine, unit_side(self.machine), time_ps / PS_PER_S
        parts, energy = defaultdict[str, float](float), far.energy
        for side, ranks in (machine, self.ranks), (far, far.ranks * self.has_far_memory):
            refreshes = time_ps / (side.dram.t_refi * side.dram.cycle_ps)
            parts["dram_standby"] += ranks * time_s * side.energy.dram_standby_mw * MILLI
            parts["dram_refresh"] += ranks * refreshes * side.energy.dram_refresh_nj * NANO
        if self.has_far_memory and machine.card.enabled:
            parts["card_standby"] = time_s * machine.card.standby_w
        pool_mw = energy.pool_standby_mw * max(machine.pool.clock_mhz / _STANDBY_MHZ, 1)
        sram_mib = (machine.pool.cache_kib + machine.pool.gradient_kib) / 1024
        pool_mw += sram_mib * energy.pool_sram_mw_per_mib
        parts["pool_standby"] = self.units * time_s * pool_mw * MILLI
        parts["gpu_idle"] = self.devices * time_s * energy.gpu_idle_w
        table = costs(machine)
        for (event, _), count in self.counts.items():
            for cost in table[event]:
                parts[cost.energy] += count * cost.energy_j
        return {name: joules for name, joules in sorted(parts.items()) if joules > 0}

    def bottleneck(
        self, time_ps: float, waits_ps: Mapping[str, float] = {}, among: Iterable[Part] = Part
    ) -> str | None:
        """Words for the fullest of the parts over `time_ps`, or for a latency in `waits_ps` if
        the run spent longer on that. With a `time_ps` of 0, the words give no share."""
        times_ps, found = self._times_ps(), dict(waits_ps)
        for part in filter(times_ps.__contains__, among):
            most_ps, words = max(times_ps[part]), part.value
            words += f", {min(most_ps / time_ps, 1):.0%} busy" if time_ps else ""
            if doing := self._doing(part):
                words += f", most of all {doing}"
            if (uneven := most_ps * len(times_ps[part]) / sum(times_ps[part])) >= _UNEVEN:
                words += f", where the busiest has {uneven:.1f}× the mean load"
            found[words] = most_ps / _FULL.get(part, 1)
        return max(found, key=found.__getitem__, default=None)

    def figures(self, time_ps: float, **metrics: float | None) -> dict[str, Any]:
        """The fields of a Run that follow from the counts, with these `metrics` and the bound."""
        busy_s = {part.name.lower(): own_ps / PS_PER_S for part, own_ps in self.busy_ps().items()}
        return {
            "time_s": time_ps / PS_PER_S,
            "busy_s": dict(sorted(busy_s.items(), key=lambda each: -each[1])),
            "energy_parts_j": self.energy_parts_j(time_ps),
            "ledger": self,
            "metrics": {"bound_s": max(busy_s.values(), default=0), **metrics},
        }

    def _times_ps(self) -> dict[Part, list[float]]:
        """The time of each member of each part. Unit u is on channel u mod the channels."""
        table, own_ps = costs(self.machine), dict[Part, dict[int | None, float]]()
        for (event, member), count in self.counts.items():
            for part, time_ps, *_ in table[event]:
                if part and count * time_ps > 0:
                    own_ps.setdefault(part, defaultdict(float))[member] += count * time_ps
        times_ps = {}
        for part, by_member in own_ps.items():
            members = self.members(part)
            times_ps[part] = [by_member.pop(None, 0) / members] * members
            for member, time_ps in by_member.items():
                times_ps[part][(member or 0) % members] += time_ps
        return times_ps

    def _doing(self, part: Part) -> str:
        table, spent_ps = costs(self.machine), defaultdict[str, float](float)
        for (event, _), count in self.counts.items():
            for cost in table[event]:
                spent_ps[cost.doing] += count * cost.time_ps * (cost.part is part)
        return max(spent_ps, key=spent_ps.__getitem__)
