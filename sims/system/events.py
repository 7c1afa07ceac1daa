"""Everything that a run counts, and the one table of what each costs in time and in energy."""

from enum import Enum, StrEnum, auto
from functools import lru_cache
from typing import NamedTuple

from nearmem.models.machine import Machine
from nearmem.models.machine.dram import BURST_BYTES
from nearmem.models.machine.sides import host_side, unit_side
from nearmem.models.timing.dma.link import ps_per_byte
from nearmem.models.units import PS_PER_NS, period_ps

PICO, NANO, MILLI = 1e-12, 1e-9, 1e-3


class Part(Enum):
    """What can be busy, by the words that name it as a bottleneck."""

    RANKS = "the ranks' own DRAM"
    ACTIVATES = "the DRAM's time to open rows"
    CHANNELS = "the memory channels"
    CXL_DOWN = "the CXL link to the expander"
    CXL_UP = "the CXL link to the host"
    CARD_DOWN = "the PCIe link to the card"
    CARD_UP = "the PCIe link from the card"
    CARD_REGISTERS = "the host's reads of the card's registers"
    FAR_RANKS = "the DRAM behind the link"
    FAR_ACTIVATES = "the time to open rows behind the link"
    FAR_CHANNELS = "the memory channels behind the link"
    PLAIN_MEMORY = "the bandwidth of host memory"
    LANES = "the units' lanes"
    THREADS = "the host's threads"
    CACHE = "the bandwidth of the host's cache"
    PCIE_OUT = "the links' bandwidth from the devices"
    PCIE_IN = "the links' bandwidth to the devices"
    DEVICES = "the devices' compute"
    DPU_PIPELINES = "the DPUs' pipelines"
    DPU_BANKS = "DMA to the banks"
    DPU_PORTS = "the link's bandwidth at each DPU"
    DPU_BUSES = "the link's bandwidth at each rank"
    TRANSPOSING = "the link's bandwidth at the host"


class Event(StrEnum):
    """A checkpoint stores counts by these names."""

    __hash__ = str.__hash__  # Enum's own is several times slower

    # The CPU and the DMA engines in the DRAM, or in a plain memory that is not that DRAM.
    HOST_READ_BYTE = auto()
    HOST_WRITTEN_BYTE = auto()
    ACTIVATE = auto()
    PLAIN_READ_BYTE = auto()
    PLAIN_WRITTEN_BYTE = auto()
    PLAIN_ACTIVATE = auto()

    # The CPU in the units' DRAM, where that is behind a link and the host has another.
    FAR_READ_BYTE = auto()
    FAR_WRITTEN_BYTE = auto()
    FAR_ACTIVATE = auto()  # the units' own are among these
    FAR_MISSED_BYTE = auto()  # those of the misses for which a thread waits for the link too

    UNIT_READ_BYTE = auto()
    UNIT_WRITTEN_BYTE = auto()
    COMMAND_BYTE = auto()
    RESULT_BYTE = auto()
    CARD_REGISTER_READ = auto()
    UNIT_ADD = auto()
    UNIT_MULTIPLY = auto()
    UNIT_CACHE_BURST = auto()
    LANE_CYCLE = auto()
    ADDER_WAIT_CYCLE = auto()

    CORE_HIT_BYTE = auto()
    HIT_BYTE = auto()
    MISSED_BYTE = auto()
    PREFETCHED_BYTE = auto()  # a hit or a miss for which no thread waits
    REACHED_ROW = auto()
    MISSED_ROW = auto()
    HELD_ROW = auto()  # a hit that waits behind a miss
    HELD_BYTE = auto()
    CORE_HELD_ROW = auto()
    TLB_MISS = auto()
    WALK_MISS = auto()
    POOLED_BAG = auto()
    POOLED_BYTE = auto()
    STORED_BYTE = auto()
    ADDED_BYTE = auto()
    APPLIED_BYTE = auto()
    JOINED_BYTE = auto()
    PACKED_KEY = auto()
    COUNTED_KEY = auto()
    SORTED_KEY = auto()
    QUEUE_OPERATION = auto()
    TRAINED_SAMPLE = auto()
    DENSE_VALUE = auto()
    SPARSE_VALUE = auto()
    BARRIER_WAIT = auto()

    PCIE_OUT_BYTE = auto()
    PCIE_IN_BYTE = auto()
    COMPUTE_PS = auto()

    DPU_POWERED_PS = auto()
    DPU_INSTRUCTION = auto()
    DPU_DMA = auto()
    DPU_DMA_READ = auto()  # those of the DMAs that are known to be reads
    DPU_DMA_BYTE = auto()
    TO_DPU_BYTE = auto()
    FROM_DPU_BYTE = auto()


READ_BYTES = Event.HOST_READ_BYTE, Event.FAR_READ_BYTE, Event.UNIT_READ_BYTE
WRITTEN_BYTES = Event.HOST_WRITTEN_BYTE, Event.FAR_WRITTEN_BYTE, Event.UNIT_WRITTEN_BYTE
CROSSING_BYTES = Event.FAR_READ_BYTE, Event.FAR_WRITTEN_BYTE, Event.COMMAND_BYTE, Event.RESULT_BYTE
CHANNEL_BYTES = Event.HOST_READ_BYTE, Event.HOST_WRITTEN_BYTE, *CROSSING_BYTES
ACTIVATES = Event.ACTIVATE, Event.FAR_ACTIVATE


class Cost(NamedTuple):
    """What one event costs one part. Either half may be left out."""

    part: Part | None = None
    time_ps: float = 0
    """At the peak rate of one member of the part, such as one channel or one thread."""
    energy: str = ""
    """Its key in a run's `energy_parts_j`."""
    energy_j: float = 0
    doing: str = ""
    """What the part is then doing, if it can do several things."""


@lru_cache(maxsize=8)
def costs(machine: Machine) -> dict[Event, list[Cost]]:
    memory = _memory(host_side(machine)) | _far_memory(machine)
    return memory | _units(unit_side(machine)) | _cpu(machine) | _devices(machine) | _dpus(machine)


def _byte_j(pj_per_bit: float) -> float:
    return 8 * pj_per_bit * PICO


def _memory(machine: Machine) -> dict[Event, list[Cost]]:
    dram, energy, byte_ps = machine.dram, machine.energy, machine.dram.burst_ps / BURST_BYTES
    read = Cost(Part.RANKS, byte_ps, "dram_read", _byte_j(energy.dram_read_pj_per_bit))
    write = Cost(Part.RANKS, byte_ps, "dram_write", _byte_j(energy.dram_write_pj_per_bit))
    window_ps = dram.t_faw * dram.cycle_ps / machine.pool.ranks_per_unit  # for four activates
    activate = Cost(Part.ACTIVATES, window_ps / 4, "dram_activate", energy.dram_activate_nj * NANO)
    channel = Cost(Part.CHANNELS, byte_ps, "channel", _byte_j(energy.channel_pj_per_bit))
    link_j = _byte_j(energy.cxl_pj_per_bit) * machine.cxl.enabled
    link = machine.cxl.busy_ps(1, 0), "pcie" if machine.card.enabled else "cxl", link_j
    down, up = [channel, Cost(Part.CXL_DOWN, *link)], [channel, Cost(Part.CXL_UP, *link)]
    hop = Cost(energy="pool_hop", energy_j=_byte_j(energy.pool_hop_pj_per_bit))
    plain = channel._replace(
        part=Part.PLAIN_MEMORY, time_ps=PS_PER_NS / machine.host.memory_gb_per_s
    )
    return {
        Event.HOST_READ_BYTE: [read, *up],
        Event.HOST_WRITTEN_BYTE: [write, *down],
        Event.ACTIVATE: [activate],
        Event.PLAIN_READ_BYTE: [read._replace(part=None), plain],
        Event.PLAIN_WRITTEN_BYTE: [write._replace(part=None), plain],
        Event.PLAIN_ACTIVATE: [activate._replace(part=None)],
        Event.UNIT_READ_BYTE: [read, hop],
        Event.UNIT_WRITTEN_BYTE: [write, hop],
        Event.COMMAND_BYTE: down,
        Event.RESULT_BYTE: up,
    }


def _far_memory(machine: Machine) -> dict[Event, list[Cost]]:
    """With two DRAMs, the units' events cost parts of their own."""
    side, far = unit_side(machine), dict[Part | None, Part]()
    table = _memory(side)
    if machine.has_two_drams:
        far = {Part.RANKS: Part.FAR_RANKS, Part.ACTIVATES: Part.FAR_ACTIVATES}
        far[Part.CHANNELS] = Part.FAR_CHANNELS
    if machine.card.enabled:
        far |= {Part.CXL_DOWN: Part.CARD_DOWN, Part.CXL_UP: Part.CARD_UP}
        # Each byte of a ring is written and read in the card's memory, a page at a time.
        (activate,), (read, hop) = table[Event.ACTIVATE], table[Event.UNIT_READ_BYTE]
        page = Cost(None, 0, activate.energy, activate.energy_j / side.dram.page_bytes)
        staging = [read, hop, page, *table[Event.UNIT_WRITTEN_BYTE], page]
        for event in Event.COMMAND_BYTE, Event.RESULT_BYTE:
            table[event] = [table[event][-1], *staging]
    names = {
        Event.FAR_READ_BYTE: Event.HOST_READ_BYTE,
        Event.FAR_WRITTEN_BYTE: Event.HOST_WRITTEN_BYTE,
        Event.FAR_ACTIVATE: Event.ACTIVATE,
    }
    units = Event.UNIT_READ_BYTE, Event.UNIT_WRITTEN_BYTE, Event.COMMAND_BYTE, Event.RESULT_BYTE
    return {
        event: [cost._replace(part=far.get(cost.part, cost.part)) for cost in table[like]]
        for event, like in (names | {event: event for event in units}).items()
    }


def _units(machine: Machine) -> dict[Event, list[Cost]]:
    """The lanes' cycles are the time of the arithmetic and of the cache's hits."""
    energy, cycle = machine.energy, Cost(Part.LANES, period_ps(machine.pool.clock_mhz))
    waiting = "waiting for the adders, as one long bag, hot row or int8 row makes them"
    return {
        Event.UNIT_ADD: [Cost(None, 0, "pool_arithmetic", energy.pool_add_pj * PICO)],
        Event.UNIT_MULTIPLY: [Cost(None, 0, "pool_arithmetic", energy.pool_multiply_pj * PICO)],
        Event.UNIT_CACHE_BURST: [Cost(None, 0, "pool_cache", energy.pool_cache_pj * PICO)],
        Event.LANE_CYCLE: [cycle],
        Event.ADDER_WAIT_CYCLE: [cycle._replace(doing=waiting)],
    }


def _cpu(machine: Machine) -> dict[Event, list[Cost]]:
    host, energy = machine.host, machine.energy

    def thread(time_ns: float, doing: str) -> Cost:
        time_ns *= host.threads / host.speedup
        energy_j = time_ns * NANO * energy.host_thread_w
        return Cost(Part.THREADS, time_ns * PS_PER_NS, "host_cpu", energy_j, doing)

    cache_j = _byte_j(energy.host_cache_pj_per_bit)
    cache = Cost(Part.CACHE, PS_PER_NS / host.cache_gb_per_s, "host_cache", cache_j)
    hit_ns, add_ns = 1 / host.thread_gb_per_s, host.add_128b_ns / 128
    latencies_ns = (
        host.memory_latency_ns + side.cxl.round_trip_ps / PS_PER_NS
        for side in (host_side(machine), machine)
    )
    miss_ns, far_ns = (max(ns / host.lines_in_flight / BURST_BYTES, hit_ns) for ns in latencies_ns)
    core_ns = 1 / host.core_gb_per_s if host.core_gb_per_s else hit_ns
    waiting, asking_ns = "waiting for their reads from memory", machine.pcie.latency_ns
    asking = Cost(Part.CARD_REGISTERS, asking_ns * PS_PER_NS)
    return {
        Event.CARD_REGISTER_READ: [thread(asking_ns, "reading the card's registers"), asking],
        Event.CORE_HIT_BYTE: [thread(core_ns, "reading the cache")],
        Event.HIT_BYTE: [thread(hit_ns, "reading the cache"), cache],
        Event.MISSED_BYTE: [thread(miss_ns, waiting), cache],
        Event.FAR_MISSED_BYTE: [thread(far_ns - miss_ns, waiting)],
        Event.PREFETCHED_BYTE: [cache],
        Event.REACHED_ROW: [thread(host.lookup_ns, "going through the indices")],
        Event.MISSED_ROW: [thread(host.row_miss_ns, waiting)],
        Event.HELD_ROW: [thread(host.held_row_ns, waiting)],
        Event.HELD_BYTE: [thread(host.held_128b_ns / 128, waiting)],
        Event.CORE_HELD_ROW: [thread(host.core_held_row_ns, "reading the cache")],
        Event.TLB_MISS: [thread(host.tlb_miss_ns, "walking the page tables")],
        Event.WALK_MISS: [thread(host.walk_miss_ns, "walking the page tables")],
        Event.POOLED_BAG: [thread(host.bag_ns, "storing the bags' sums")],
        Event.POOLED_BYTE: [thread(host.sum_128b_ns / 128, "storing the bags' sums")],
        Event.STORED_BYTE: [thread(hit_ns, "writing commands"), cache],
        Event.ADDED_BYTE: [thread(add_ns, "adding gradients")],
        Event.APPLIED_BYTE: [thread(host.apply_128b_ns / 128, "applying updates"), cache],
        Event.JOINED_BYTE: [thread(hit_ns + add_ns, "joining partial sums"), cache],
        Event.PACKED_KEY: [thread(host.pack_ns, "packing commands")],
        Event.COUNTED_KEY: [thread(host.count_ns, "counting the uses of rows")],
        Event.SORTED_KEY: [thread(host.sort_ns, "sorting indices")],
        Event.QUEUE_OPERATION: [thread(host.queue_op_ns, "keeping the scheduler's queue")],
        Event.TRAINED_SAMPLE: [thread(host.sample_ns, "taking steps of SGD")],
        Event.DENSE_VALUE: [thread(host.dense_value_ns, "taking steps of SGD")],
        Event.SPARSE_VALUE: [thread(host.sparse_value_ns, "taking steps of SGD")],
        Event.BARRIER_WAIT: [thread(host.barrier_ns, "waiting at barriers")],
    }


def _devices(machine: Machine) -> dict[Event, list[Cost]]:
    energy = machine.energy
    byte = ps_per_byte(machine.pcie), "pcie", _byte_j(energy.pcie_pj_per_bit)
    return {
        Event.PCIE_OUT_BYTE: [Cost(Part.PCIE_OUT, *byte)],
        Event.PCIE_IN_BYTE: [Cost(Part.PCIE_IN, *byte)],
        # A device is charged as idle for the whole run, and this takes that back.
        Event.COMPUTE_PS: [
            Cost(Part.DEVICES, 1, "gpu_compute", energy.gpu_busy_w * PICO),
            Cost(None, 0, "gpu_idle", -energy.gpu_idle_w * PICO),
        ],
    }


def _dpus(machine: Machine) -> dict[Event, list[Cost]]:
    dpu, energy, cycle_ps = machine.dpu, machine.energy, period_ps(machine.dpu.clock_mhz)

    def link(one: float, rank: float, cpu: float) -> list[Cost]:
        """Takes GB/s. One thread of the host is busy while it transposes the bytes."""
        return [
            Cost(Part.DPU_PORTS, PS_PER_NS / one),
            Cost(Part.DPU_BUSES, PS_PER_NS / rank, "dpu_link", _byte_j(energy.dpu_link_pj_per_bit)),
            Cost(Part.TRANSPOSING, PS_PER_NS / cpu, "host_cpu", energy.host_thread_w * NANO / cpu),
        ]

    refresh_w = energy.dpu_refresh_nj / dpu.bank_refresh_interval_ns
    instruction_j = energy.dpu_instruction_pj * PICO * (1 + (dpu.dot_product or dpu.wide_loads))
    start_ps = min(dpu.bank_read_cycles, dpu.bank_write_cycles) * cycle_ps
    byte_ps, byte_j = dpu.bank_cycles_per_word / 4 * cycle_ps, _byte_j(energy.dpu_bank_pj_per_bit)
    return {
        Event.DPU_POWERED_PS: [
            Cost(None, 0, "dpu_standby", energy.dpu_standby_mw * MILLI * PICO),
            Cost(None, 0, "dpu_refresh", refresh_w * PICO),
        ],
        Event.DPU_INSTRUCTION: [
            Cost(Part.DPU_PIPELINES, cycle_ps, "dpu_instructions", instruction_j)
        ],
        Event.DPU_DMA: [Cost(Part.DPU_BANKS, start_ps)],
        Event.DPU_DMA_READ: [Cost(Part.DPU_BANKS, dpu.bank_read_cycles * cycle_ps - start_ps)],
        Event.DPU_DMA_BYTE: [Cost(Part.DPU_BANKS, byte_ps, "dpu_bank", byte_j)],
        Event.TO_DPU_BYTE: link(dpu.to_one_gb_per_s, dpu.to_rank_gb_per_s, dpu.to_all_gb_per_s),
        Event.FROM_DPU_BYTE: link(
            dpu.from_one_gb_per_s, dpu.from_rank_gb_per_s, dpu.from_all_gb_per_s
        ),
    }
