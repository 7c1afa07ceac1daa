"""How the RTL is simulated changes nothing, and no descriptor harms the simulator."""

import shutil
from contextlib import closing

import numpy as np
import pytest

from nearmem.hdl.dma.interface import DESCRIPTOR, PEER_WINDOW, REGISTERS, Queue, Space
from nearmem.host_driver.blocks.dma.driver import configure
from nearmem.host_driver.blocks.registers import Registers
from nearmem.models.machine import load_machine
from nearmem.sims.blocks.dma.native import open_bus
from nearmem.sims.native.options import NativeOptions, Tape
from tests.sanitizer import run_sanitized
from tests.sims.blocks.dma.traffic import run_random


def outcome(simulate, **options):
    dma = simulate(devices=3, pcie__jitter_ns=500, native=NativeOptions(**options))
    return run_random(dma, 5, 60), [dma.counters(n) for n in range(3)], dma.rtl_cycles


@pytest.mark.skipif(not shutil.which("verilator"), reason="Verilator is not on PATH")
def test_verilator_and_cxxrtl_agree_cycle_for_cycle(simulate, tmp_path):
    tapes = {name: Tape(tmp_path / name, 10_000) for name in ("verilator", "cxxrtl")}
    first, second = (outcome(simulate, backend=name, tape=tape) for name, tape in tapes.items())
    assert first == second
    first, second = (tape.path.read_bytes() for tape in tapes.values())
    assert first == second and len(first) > 50_000


def test_one_thread_and_many_agree(simulate):
    assert outcome(simulate, threads=1) == outcome(simulate, threads=3)


def test_skipping_idle_cycles_changes_only_their_count(simulate):
    (*skipping, fewer), (*running, more) = (outcome(simulate, skip_idle=s) for s in (True, False))
    assert skipping == running and fewer < more


def random_descriptors():
    """Wild addresses, flags and index lists, which may well overwrite the rings themselves."""
    machine = load_machine("fpga", {"pcie.jitter_ns": 200, "pcie.generation": 5})
    rng, entries, completed = np.random.default_rng(0), 32, 0
    edges = np.array([0, 1 << 32, 1 << 40, PEER_WINDOW, PEER_WINDOW + (2 << 40)], np.uint64)
    flags = "host_indexed", "device_indexed", "index_on_device"

    def addresses(count):
        nearby = rng.choice(edges, count) + rng.integers(-5000, 5000, count).astype(np.uint64)
        return np.where(
            rng.random(count) < 0.1, rng.integers(2**64, size=count, dtype="u8"), nearby
        )

    for seed in range(6):
        options = NativeOptions(sanitize=True)
        with closing(open_bus(machine, 2, options, seed=seed)) as bus:
            for unit in range(2):
                count, registers = len(Queue) * entries, Registers(bus, unit, REGISTERS)
                ring = DESCRIPTOR.pack(
                    host_address=addresses(count),
                    device_address=addresses(count) % 2**40,
                    pitch_bytes=rng.integers(2**18, size=count) >> rng.integers(18, size=count),
                    index_address=addresses(count) >> 5 << 5,
                    row_bytes=rng.integers(5000, size=count) >> rng.integers(12, size=count),
                    rows=rng.integers(20, size=count),
                    **{flag: rng.integers(2, size=count) for flag in flags},
                )
                configure(registers, machine, requester_id=unit, entries=entries)
                registers.write("descriptors", base := unit + 1 << 20)
                bus.write_memory(unit, Space.HOST, base, ring)
                for space in Space:
                    bus.write_memory(unit, space, 0, rng.integers(256, size=5000, dtype=np.uint8))
                for queue in Queue:
                    registers.write(f"{queue.prefix}_doorbell", entries)
            bus.advance(4 * 10**8)
            completed += sum(registers.read(f"{queue.prefix}_completed") for queue in Queue)
    print(completed)


def test_random_descriptors_under_address_sanitizer():
    assert int(run_sanitized(f"{__name__}:random_descriptors")) > 100
