"""The payload rate of one DMA engine on its link."""

import re
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from nearmem.hdl.dma.interface import INDEX_BYTES, PITCH_BITS
from nearmem.host_driver.blocks.dma.api import HOST, Dma, Rows
from nearmem.models.errors import InputError
from nearmem.models.machine import Machine, load_machine
from nearmem.models.reference.comparison import require_same_bits
from nearmem.models.settings import Checked, Kind, one_of, setting, whole
from nearmem.models.timing.dma.link import link_gbps
from nearmem.models.units import seconds
from nearmem.sims.blocks.dma.open import dma_parts, open_dma
from nearmem.sims.result import Result, Run
from nearmem.sims.setup import Setup, Stopwatch

DIRECTIONS = ("write", "read", "both")
_MOST_ROW_BYTES = 1 << PITCH_BITS - 2
# A run lasts about this many round trips, so that its start and end cost under 1%.
_ROUND_TRIPS = 400
_MOST_BYTES = 1 << 26
_LINK_BOUND = 0.95


def with_link(machine: Machine, link: str) -> Machine:
    """`link` is a name such as gen4x16."""
    if not (found := re.fullmatch(r"gen *(\d{1,9}) *x *(\d{1,9})", link.strip().lower())):
        raise InputError(f"link {link!r}: expected a generation and lanes, such as gen4x16")
    return load_machine(machine, {"pcie.generation": int(found[1]), "pcie.lanes": int(found[2])})


@dataclass(frozen=True, kw_only=True)
class PcieJob(Checked):
    link: str | None = setting(None, Kind("genGxL"), "such as gen3x8", "the machine's link")
    row_bytes: int = setting(256, whole("B", most=_MOST_ROW_BYTES), "of each row", flag="bytes")
    direction: str = setting(
        "write", one_of(DIRECTIONS), "write is device to host; both gives the rate each way"
    )


def bench_pcie(setup: Setup, job: PcieJob) -> Result:
    """The rows lie apart in host memory, in random order, and their index list is on the device.

    The time runs from the doorbell to the host's hearing of the last completion.
    """
    row_bytes, direction = job.row_bytes, job.direction
    if job.link is not None:
        setup = replace(setup, machine=with_link(setup.machine, job.link))
    pcie, random = setup.machine.pcie, np.random.default_rng(setup.seed)
    ideal_gbps = link_gbps(pcie, row_bytes, direction)
    wanted_bytes = min(ideal_gbps / 8 * pcie.latency_ns * _ROUND_TRIPS, _MOST_BYTES)
    count = int(np.clip(wanted_bytes // row_bytes, 8, _MOST_BYTES // 256))
    ways = ("write", "read") if direction == "both" else (direction,)
    sent = {way: random.integers(256, size=(count, row_bytes), dtype=np.uint8) for way in ways}

    with open_dma(setup, 1) as dma:
        with (stopwatch := Stopwatch()).running():
            targets = {way: _start(dma, way, sent[way], random) for way in ways}
            dma.drain()
        if setup.verifies:
            require_same_bits("bench pcie", {way: dma.read(targets[way]) for way in ways}, sent)
        time_s = seconds(dma.now_ps)
        gbps = 8 * count * row_bytes / time_s / 1e9
        run = Run(
            name=direction,
            engine=setup.engine,
            verified=setup.verifies or None,
            time_s=time_s,
            breakdown_s={"transfer": time_s},
            link_bytes=dma.traffic.link_bytes,
            metrics={"gbps": gbps, "link_limit_gbps": ideal_gbps},
            counters={"rows": count, **dma.counters()},
            rtl_cycles=dma.rtl_cycles,
            wall_s=stopwatch.total_s,
            bottleneck=_bottleneck(gbps / ideal_gbps, dma.counters()),
            rtl_parts=dma_parts(setup).rtl,
            modelled_parts=dma_parts(setup).modelled,
        )
    verdict = (
        f"Rows of {row_bytes:,} B get {gbps:.4g} Gb/s{' each way' * (direction == 'both')} on "
        f"{pcie.name}, which is {gbps / ideal_gbps:.0%} of what the link allows them."
    )
    config = setup.config(link=pcie.name, bytes=row_bytes, direction=direction)
    return Result(command="bench pcie", config=config, runs=[run], verdict=verdict)


def _start(dma: Dma, way: str, values: NDArray[np.uint8], random: np.random.Generator) -> Rows:
    """Submits one direction's transfer, and returns where its rows will land."""
    count, row_bytes = values.shape
    pitch_bytes = 2 << (row_bytes - 1).bit_length()
    near, table = (dma.allocate(place, count, row_bytes, pitch_bytes) for place in (0, HOST))
    far = table[random.permutation(count)]
    source, target = (near, far) if way == "write" else (far, near)
    dma.write(source, values)
    dma.submit(0, source, target, index_space=dma.allocate(0, count + 16, INDEX_BYTES))
    return target


def _bottleneck(share_of_link: float, counters: dict[str, int]) -> str:
    if share_of_link >= _LINK_BOUND:
        return "the link"
    if 2 * counters.get("read_stall_cycles", 0) > counters.get("busy_cycles", 0):
        return "reads in flight: see dma.tags and pcie.completion_buffer_bytes"
    return "not the link: see dma.clock_mhz, dma.data_bits, the credits and host memory"
