"""What holds each run back, in words. Relieving the part that is named shortens the run."""

from collections import Counter

from nearmem.models.machine import Machine
from nearmem.models.machine.dram import BURST_BYTES
from nearmem.models.timing.pool import estimates as timing
from nearmem.models.units import period_ps
from nearmem.sims.experiments.pool.accounts import Traffic

_FULL = 0.75
_UNEVEN = 1.3


def of_host(machine: Machine, counts: Counter[str], hit_rate: float) -> str:
    """`counts` are those of `HostTables`."""
    time_ps = counts["cache_bound_ps"] + counts["memory_bound_ps"]
    if counts["cache_bound_ps"] > counts["memory_bound_ps"]:
        return f"the rate at which it reads its cache, which serves {hit_rate:.0%} of the look-ups"
    moved = counts["written_bytes"], counts["read_bytes"]
    channel = timing.bus_ps(machine, sum(moved)) / machine.dram.channels / time_ps
    if (link := machine.cxl.busy_ps(*moved) / time_ps) > channel:
        return f"the CXL link, {link:.0%} full of rows"
    if channel >= _FULL:
        return f"the memory channel, {channel:.0%} full of rows"
    return f"the DRAM's time to open rows, which leaves the channel {channel:.0%} full"


def of_units(traffic: Traffic, imbalance: float, round_trips: float, time_ps: int) -> str | None:
    """The part that is busy for the largest share of `time_ps`. The run has waited for so many
    `round_trips` between the host and the units."""
    machine, tables = traffic.machine, traffic.tables
    assert tables
    least_ps, host_ps = traffic.least_ps(), tables.host.spent_ps
    if not time_ps or not (tables.unit_bytes or host_ps["rows"]):
        return None
    if not tables.unit_bytes:
        hits, misses = traffic.host["cache_hits"], traffic.host["cache_misses"]
        reason = of_host(machine, traffic.host, hits / max(hits + misses, 1))
        return f"the host, which serves every row: {reason}"
    unit_ps, unit = max(_of_unit(machine, each, time_ps) for each in traffic.units)
    if imbalance >= _UNEVEN:
        unit = f"the busiest rank, which has {imbalance:.1f}× the mean load"
    # The units stand still while the host uses the memory, so that time counts against each part.
    stopped_ps = host_ps["memory"]
    rows = (
        "own share of the rows" if tables.in_unit else "updates, for which the units lack the rule"
    )
    parts = {
        unit: unit_ps,
        "the memory channel, {:.0%} full": least_ps["channel"],
        "the CXL link, {:.0%} full": least_ps["link"],
        "the host's joining of partial sums, {:.0%} of the time": host_ps["join"],
        f"the host's {rows}, {{:.0%}} of the time": max(host_ps["rows"] - stopped_ps, stopped_ps),
        "the round trip to the host, {:.0%} of the time with batches so small": (
            round_trips * timing.round_trip_ps(machine)
        ),
    }
    words = max(parts, key=parts.__getitem__)
    return words.format(min(parts[words] / time_ps, 1))


def _of_unit(machine: Machine, counts: Counter[str], time_ps: int) -> tuple[float, str]:
    """A unit's time without its waits for the channel, and what most of that goes to."""
    cycle_ps, dram = period_ps(machine.pool.clock_mhz), machine.dram
    bus_ps = timing.bus_ps(machine, BURST_BYTES * (counts["read_bursts"] + counts["write_bursts"]))
    opening_ps = counts["activates"] * dram.t_faw / 4 * dram.cycle_ps / machine.pool.ranks_per_unit
    dram_ps, lanes_ps = max(bus_ps, opening_ps), counts["lane_cycles"] * cycle_ps
    waiting_ps = counts["adder_wait_cycles"] * cycle_ps
    if waiting_ps >= 0.3 * counts["busy_cycles"] * cycle_ps > 0:
        words = "the adders' latency: one long bag, hot row or int8 row waits for the sum before it"
    elif lanes_ps > 1.2 * dram_ps:
        words = f"the units' {machine.pool.lanes} lanes, {lanes_ps / time_ps:.0%} busy"
    else:
        words = f"the ranks' own DRAM, at {bus_ps / time_ps:.0%} of its peak rate"
    return max(dram_ps, lanes_ps + waiting_ps), words
