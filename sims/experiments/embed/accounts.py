"""What an embedding run has cost: its physical bound, its energy, and what held it up."""

from collections import Counter

from nearmem.host_driver.embedding.host import CALLS, COMPUTE, POOL, Host
from nearmem.host_driver.pooling.tables import PlacedTables
from nearmem.models import energy
from nearmem.models.machine import Machine
from nearmem.models.machine.dram import BURST_BYTES
from nearmem.models.timing.dma.link import ps_per_byte
from nearmem.models.units import picoseconds, seconds
from nearmem.sims.experiments.pool.host import HostTables

PHASES = {
    "gate": "stalling at the gate until writes are flushed and applied",
    "backlog": "waiting for room in the backlog",
    "fetch": "fetching rows",
    "send": "sending gradients to their owners",
    "all-reduce": "adding up the dense parameters' gradients over the devices",
    "upkeep": "waiting for the host's threads, which apply writes and then keep the queue",
    "sync": "handing over between device and host",
    "drain": "draining the backlog",
}
_CAUSES = PHASES | {
    POOL: "waiting for bags to be pooled",
    "lookup": "look-ups",
    "update": "updates",
}
_SMALL_SHARE = 0.1
_BUSY_SHARE = 0.4  # of the time spent waiting for a part; below it, the wait is latency
LINKS, HOST_MEMORY = "the links' bandwidth", "the bandwidth of host memory"
RANKS, CHANNELS, CXL = "the ranks' own DRAM", "the memory channels", "the CXL link"
JOINING, CACHE = "the host's joining of partial sums", "the bandwidth of the host's cache"


def memory_counters(tables: PlacedTables, cache: HostTables | None) -> Counter[str]:
    """What pooling in the host's memory has moved so far. Reading this clocks no RTL."""
    units, counts = tables.units, Counter[str]()
    for unit in range(units.units):
        own = Counter(units.bus.model_counters(unit) if units.bus else units.counters(unit))
        reads, writes = (
            own["dram_reads"] or own["read_bursts"],
            own["dram_writes"] or own["write_bursts"],
        )
        counts.update(activates=own["activates"], dram_reads=reads, dram_writes=writes)
        counts[f"rank {unit}"] = BURST_BYTES * (reads + writes)
    rewritten = tables.host.rewritten_bytes.total() // BURST_BYTES
    counts.update(
        dram_reads=rewritten, dram_writes=rewritten, activates=tables.host.rewritten_rows.total()
    )
    counts.update({f"channel {n}": size_bytes for n, size_bytes in tables.channel_bytes.items()})
    counts.update(channel_bytes=tables.channel_bytes.total(), unit_bytes=tables.unit_bytes.total())
    counts.update({f"{work}_ps": tables.host.spent_ps[work] for work in ("join", "rows")})
    if cache:
        own = cache.counters()
        reads, writes = own["read_bytes"] // BURST_BYTES, own["written_bytes"] // BURST_BYTES
        counts.update(activates=own["activates"], dram_reads=reads, dram_writes=writes)
        counts.update(channel_bytes=BURST_BYTES * (reads + writes), cache_bytes=own["cache_bytes"])
        counts.update(cache_ps=own["cache_bound_ps"])
    return counts


def least_times_ps(host: Host, machine: Machine) -> dict[str, float]:
    """For each part of the machine, the time that the bytes of its busiest member take at its peak
    rate. The largest of these, or the compute time, is a bound that no schedule could beat."""
    traffic, readings, dram = host.traffic, host.readings, machine.dram

    def fullest(kind: str) -> int:
        return max((n for key, n in readings.items() if key.startswith(f"{kind} ")), default=0)

    host_bytes = traffic.to_device_bytes + traffic.to_host_bytes
    channel_bytes = max(fullest("channel"), readings["channel_bytes"] / dram.channels)
    return {
        LINKS: max(host.wire_bytes.values(), default=0) * ps_per_byte(machine.pcie),
        HOST_MEMORY: picoseconds(host_bytes / machine.host.memory_gb_per_s / 1e9),
        RANKS: fullest("rank") / BURST_BYTES * dram.burst_ps,
        CHANNELS: channel_bytes / BURST_BYTES * dram.burst_ps,
        CXL: machine.cxl.busy_ps(*[readings["channel_bytes"] // 2] * 2),
    }


def energy_parts_j(
    host: Host, machine: Machine, ranks: int, dim: int, devices: int
) -> energy.Parts:
    traffic, readings, time_s = host.traffic, host.readings, seconds(host.time_ps)
    # Where the devices pool, the host reads each flushed write, and reads and writes its row.
    applied_bytes = traffic.to_host_bytes * (
        "dram_reads" not in readings and host.phases_ps["gate"] > 0
    )
    busy_s = seconds(readings["busy_ps"] + readings["join_ps"] + readings["rows_ps"])
    parts = [
        energy.plain_memory(
            machine,
            ranks=ranks,
            time_s=time_s,
            read_bytes=traffic.to_device_bytes + 2 * applied_bytes,
            written_bytes=traffic.to_host_bytes + applied_bytes,
            row_bytes=4 * dim,
        ),
        energy.dram(
            machine,
            ranks=0,  # their standby and refresh are counted above
            time_s=time_s,
            activates=readings["activates"],
            read_bytes=BURST_BYTES * readings["dram_reads"],
            written_bytes=BURST_BYTES * readings["dram_writes"],
        ),
        energy.channel(machine, readings["channel_bytes"]),
        energy.host(
            machine, thread_s=machine.host.threads * busy_s, cache_bytes=readings["cache_bytes"]
        ),
        energy.pcie(machine, traffic.link_bytes + traffic.peer_bytes),
    ]
    if readings["unit_bytes"]:
        # A unit adds each value that it reads, and multiplies each that it writes.
        adds, multiplies = (
            readings[key] * BURST_BYTES / 4 for key in ("dram_reads", "dram_writes")
        )
        units = machine.dram.units(ranks, machine.pool.ranks_per_unit)
        parts.append(
            energy.pooling_units(
                machine, units=units, time_s=time_s, adds=adds, multiplies=multiplies
            )
        )
    if host.wire_bytes or host.phases_ps[COMPUTE]:
        compute_s = seconds(host.phases_ps[COMPUTE])
        parts.append(energy.gpus(machine, devices=devices, time_s=time_s, busy_s=compute_s))
    return energy.combined(*parts)


def bottleneck(host: Host, machine: Machine) -> str | None:
    phases_ps = +host.phases_ps
    exposed_ps = host.time_ps - phases_ps.pop(COMPUTE, 0)
    if not exposed_ps:
        return None
    share, worst = (
        exposed_ps / host.time_ps,
        _CAUSES.get(name := phases_ps.most_common(1)[0][0], name),
    )
    limit = _longest_wait(host, machine, exposed_ps)
    if exposed_ps == host.time_ps:  # no device computes, as when a model's tables alone are timed
        return f"{limit}; more time goes to {worst} than to anything else"
    if share < 0.5:
        limit = "the devices' compute" if share < _SMALL_SHARE else f"compute, then {limit}"
    return f"{limit}; {share:.0%} of the time is exposed, most of all by {worst}"


def _longest_wait(host: Host, machine: Machine, exposed_ps: int) -> str:
    """The part of the machine that the devices wait for most."""
    least_ps, readings, own_ps = (
        least_times_ps(host, machine),
        host.readings,
        host.host_share_ps.copy(),
    )
    links_ps = exposed_ps - own_ps.total()
    waits_ps = {
        _busiest(
            {part: least_ps[part] for part in (LINKS, HOST_MEMORY)}, links_ps, "the links' latency"
        ): links_ps,
        "the software that starts transfers": own_ps.pop(CALLS, 0),
        "handing over between device and host": own_ps.pop("sync", 0),
    }
    if "dram_reads" in readings:
        upkeep_ps = own_ps.pop("upkeep", 0)
        busy_ps = {part: least_ps[part] for part in (RANKS, CHANNELS, CXL)}
        busy_ps |= {JOINING: readings["join_ps"], CACHE: readings["cache_ps"]}
        waits_ps[_busiest(busy_ps, own_ps.total(), "the round trip to the pooling units")] = (
            own_ps.total()
        )
        own_ps = Counter(upkeep=upkeep_ps)
    waits_ps["the host's threads"] = own_ps.total()
    return max(waits_ps, key=waits_ps.__getitem__)


def _busiest(busy_ps: dict[str, float], waited_ps: int, otherwise: str) -> str:
    part = max(busy_ps, key=busy_ps.__getitem__)
    return part if busy_ps[part] >= _BUSY_SHARE * waited_ps else otherwise
