"""The DMA engine and its link, against a model of PCIe and measurements of real devices."""

from collections.abc import Iterator

from nearmem.host_driver.blocks.dma.api import HOST
from nearmem.models.machine import Machine, load_machine
from nearmem.models.timing.dma.link import link_layer_share
from nearmem.models.units import PS_PER_NS, PS_PER_US, period_ps
from nearmem.sims.bench.pcie import DIRECTIONS, PcieJob, bench_pcie, with_link
from nearmem.sims.bench.published.figure import Figure
from nearmem.sims.blocks.dma.open import open_dma
from nearmem.sims.setup import Setup

_MODEL = "Neugebauer et al., SIGCOMM 2018: model"
_MEASURED = "Neugebauer et al., SIGCOMM 2018: measured"
_GPUS = "the middle of the usual range for GPUs on Gen4 x16"

# Payload Gb/s for write, read and both, with MPS 256, MRRS 512 and 64-bit addresses.
GBPS = {
    ("gen3x8", 64): (42.1, 44.1, 33.08),
    ("gen3x8", 128): (48.75, 50.06, 42.1),
    ("gen3x8", 256): (52.92, 53.69, 48.75),
    ("gen3x8", 1024): (52.92, 53.69, 50.75),
    ("gen3x8", 4096): (52.92, 53.69, 50.75),
    ("gen4x16", 64): (165.38, 173.26, 129.94),
    ("gen4x16", 128): (191.49, 196.67, 165.38),
    ("gen4x16", 256): (207.91, 210.92, 191.49),
    ("gen4x16", 1024): (207.91, 210.92, 199.36),
    ("gen4x16", 4096): (207.91, 210.92, 199.36),
}
_LINK_LAYER_PERCENT = {"gen3x8": 8.1, "gen4x16": 9.8}
_READ_LATENCY_NS = {64: 600, 128: 626, 256: 666, 512: 746, 1024: 906, 2048: 1173}
_BULK_BYTES, _PIECE_BYTES = 1 << 23, 1 << 18


def figures(machine: Machine) -> Iterator[Figure]:
    machine = load_machine(machine, {"pcie.max_payload_bytes": 256, "pcie.max_read_bytes": 512})
    for link, theirs in _LINK_LAYER_PERCENT.items():
        ours = 100 * link_layer_share(with_link(machine, link).pcie)
        what = f"{link}: acknowledgements, credit updates and skips"
        yield Figure(_MODEL, what, theirs, ours, "%", True, "Our link uses the paper's formula.")
    for (link, row_bytes), rates in GBPS.items():
        for direction, theirs in zip(DIRECTIONS, rates, strict=True):
            job = bench_pcie(
                Setup(machine=machine), PcieJob(link=link, row_bytes=row_bytes, direction=direction)
            )
            what = f"{link}, {row_bytes} B, {direction}"
            yield Figure(_MODEL, what, theirs, job[direction].metrics["gbps"], "Gb/s")
    yield from _latencies(with_link(machine, "gen3x8"))
    yield from _copies(with_link(machine, "gen4x16"))


def _latencies(machine: Machine) -> Iterator[Figure]:
    """What a read adds to the time for which a descriptor keeps the engine busy."""
    why = "Their device's time grows by 0.29 ns a byte, of which we model the wire's 0.15 ns."
    with open_dma(Setup(machine=machine), 1) as dma:
        host, device = (dma.allocate(place, max(_READ_LATENCY_NS), 1) for place in (HOST, 0))

        def busy_ns(size_bytes: int) -> float:
            before = dma.counters()["busy_cycles"]
            dma.submit(0, host[:size_bytes], device[:size_bytes])
            dma.drain()
            cycles = dma.counters()["busy_cycles"] - before
            return cycles * period_ps(machine.dma.clock_mhz) / PS_PER_NS

        empty_ns = busy_ns(0)
        for size_bytes, theirs in _READ_LATENCY_NS.items():
            what, ours = f"gen3x8: latency of a {size_bytes} B read", busy_ns(size_bytes) - empty_ns
            yield Figure(
                _MEASURED, what, theirs, ours, "ns", size_bytes == 64, why * (size_bytes > 256)
            )


def _copies(machine: Machine) -> Iterator[Figure]:
    software = "We model a doorbell and an interrupt, but not a GPU's driver and runtime."
    for what, hops, gb_per_s, small_us in (
        ("host to device", 1, 25.5, 6.5),
        ("bounced", 2, 22, 15.5),
    ):
        bulk = _BULK_BYTES / _copy_ps(machine, _BULK_BYTES, hops) * PS_PER_NS
        why = "In our model the two hops overlap perfectly." * (hops == 2)
        yield Figure(_GPUS, f"a large copy, {what}", gb_per_s, bulk, "GB/s", why=why)
        small = _copy_ps(machine, 4, hops) / PS_PER_US
        yield Figure(_GPUS, f"a small copy, {what}", small_us, small, "µs", why=software)


def _copy_ps(machine: Machine, size_bytes: int, hops: int) -> int:
    """From host memory to device 0. With two hops, each piece first comes from device 1."""
    with open_dma(Setup(machine=machine), hops) as dma:
        host, *devices = (dma.allocate(place, size_bytes, 1) for place in (HOST, *range(hops)))
        pieces = [slice(at, at + _PIECE_BYTES) for at in range(0, size_bytes, _PIECE_BYTES)]
        rising = {dma.submit(1, devices[1][p], host[p]): p for p in pieces if hops == 2}
        staged = [] if rising else pieces
        while staged or rising:
            for piece in staged:
                dma.submit(0, host[piece], devices[0][piece])
            staged = [rising.pop(done.ticket) for done in dma.wait() if done.ticket in rising]
        dma.drain()
        return dma.now_ps
