import _thread
import threading

import numpy as np
import pytest

from nearmem.host_driver.blocks.registers import Registers
from nearmem.models.errors import DeviceError, HangError, InputError
from nearmem.sims.native.options import Waves
from tests.toy import PERIOD_PS, REGISTERS, start_sum, toy_bus


def finish_times(bus):
    """Unit u adds 100·(u + 1) words, after a pause. Returns when each finished, and its sum."""
    bus.advance(1_000_000)
    words = np.arange(100 * bus.units, dtype=np.uint32) * 77_777
    units = [start_sum(bus, unit, words[: 100 * (unit + 1)]) for unit in range(bus.units)]
    seen = []
    while len(seen) < bus.units:
        for unit in bus.wait():
            assert units[unit].acknowledge() == {"done"}
            assert units[unit].read("total") == words[: 100 * (unit + 1)].sum(dtype=np.uint32)
            seen.append((unit, bus.now_ps, units[unit].counters()))
    return seen


@pytest.mark.parametrize("quantum_ps", [0, 50_000])
def test_times_depend_on_no_option(backend, quantum_ps):
    plain = toy_bus(5, quantum_ps, backend="cxxrtl", threads=1, skip_idle=False)
    tuned = toy_bus(5, quantum_ps, backend=backend, threads=3)
    seen = finish_times(tuned)
    assert seen == finish_times(plain)
    assert [(unit, counters["beats"]) for unit, _, counters in seen] == [
        (unit, 100 * (unit + 1)) for unit in range(5)
    ]
    assert tuned.rtl_cycles < plain.rtl_cycles


def test_a_deadline_comes_before_the_interrupt():
    bus = toy_bus()
    start_sum(bus, 0, np.ones(1000, np.uint32))
    assert (bus.wait(100 * PERIOD_PS), bus.now_ps) == ([], 100 * PERIOD_PS)
    assert bus.wait() == [0]
    assert bus.now_ps > 1000 * PERIOD_PS


def test_registers_and_windows(backend):
    bus = toy_bus(backend=backend)
    registers = Registers(bus, 0, REGISTERS)
    registers.identify()
    registers.write("wide", 0xAB_1234_5678)
    assert registers.read("wide") == 0xAB_1234_5678
    registers.write_window("scratch", 8, np.arange(12, dtype=np.uint8))
    assert registers.read_window("scratch", 12, 8).tolist() == list(range(4, 12))
    with pytest.raises(DeviceError, match="SLVERR"):
        registers.read_window("scratch", 60, 4)
    with pytest.raises(DeviceError, match="SLVERR"):
        registers.write("total", 1)
    with pytest.raises(DeviceError, match="DECERR"):
        bus.read_words(0, 0x800, 1)


@pytest.mark.parametrize("quantum_ps", [0, 50_000])
def test_a_hang_names_the_block_and_its_state(quantum_ps):
    bus = toy_bus(2, quantum_ps)
    with pytest.raises(HangError, match="toy 0 and all others are idle"):
        bus.wait()
    Registers(bus, 1, REGISTERS).write("control", jam=1)
    with pytest.raises(HangError, match=r"toy 1 has moved no data for 5,000 cycles.*beats=0"):
        bus.wait()


def test_a_closed_bus_refuses():
    bus = toy_bus()
    bus.close()
    with pytest.raises(DeviceError, match="closed"):
        bus.advance(1)


def test_waves_cover_the_window_and_change_nothing(backend, tmp_path):
    waves = Waves(tmp_path / "a b" / "toy.vcd", unit=1, first_cycle=600, cycles=50)
    bus = toy_bus(2, backend=backend, waves=waves)
    assert finish_times(bus) == finish_times(toy_bus(2))
    bus.close()
    text = waves.path.read_text()
    times = [int(line[1:]) for line in text.splitlines() if line[:1] == "#" and line[1:].isdigit()]
    assert (times[0], times[-1]) == (600 * PERIOD_PS, 650 * PERIOD_PS - PERIOD_PS // 2)
    assert " jammed " in text
    with pytest.raises(InputError, match="no instance 1"):
        toy_bus(1, backend=backend, waves=waves)


@pytest.mark.parametrize("quantum_ps", [0, 50_000])
def test_ctrl_c_reaches_python_inside_the_clock_loop(quantum_ps):
    bus, hour_ps = toy_bus(2, quantum_ps, skip_idle=False), 3600 * 10**12
    threading.Timer(0.05, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        bus.advance(hour_ps)
    assert bus.now_ps < hour_ps


@pytest.mark.parametrize("quantum_ps", [0, 50_000])
@pytest.mark.parametrize("threads", [1, 3])
def test_instances_in_vectors_keep_their_own_time(quantum_ps, threads):
    """They finish one by one, the host visits each alone, and the last vector is not full."""
    ours = toy_bus(21, quantum_ps, backend="simd", threads=threads)
    theirs = toy_bus(21, quantum_ps, backend="cxxrtl", threads=1)
    assert finish_times(ours) == finish_times(theirs)
    assert ours.rtl_cycles == theirs.rtl_cycles


@pytest.mark.parametrize("quantum_ps", [0, 50_000])
def test_a_stuck_instance_is_found_among_those_that_work(backend, quantum_ps):
    bus, words = toy_bus(6, quantum_ps, backend=backend, threads=1), np.ones(9000, np.uint32)
    for unit in 0, 1, 5:
        start_sum(bus, unit, words)
    Registers(bus, 3, REGISTERS).write("control", jam=1)
    with pytest.raises(HangError, match="toy 3 has moved no data"):
        bus.wait()


@pytest.mark.parametrize("threads", [1, 3])
def test_accessing_units_together_equals_accessing_them_in_turn(backend, threads):
    scratch, units = REGISTERS.windows["scratch"].address, [20, 0, 3, 17, 4]
    rows = np.arange(50, dtype=np.uint32).reshape(5, 10)
    together, in_turn = buses = [toy_bus(21, backend=backend, threads=threads) for _ in range(2)]
    for bus in buses:
        start_sum(bus, 3, np.ones(400, np.uint32))
        bus.advance(10 * PERIOD_PS)
    together.write_each(units, scratch, rows)
    together.write_each(units, scratch + 40, [7, 8])
    for unit, row in zip(units, rows, strict=True):
        in_turn.write_words(unit, scratch, [*row, 7, 8])
    read = together.read_each([*units, 1], scratch, 12).tolist()
    assert read == [*([*row, 7, 8] for row in rows.tolist()), [0] * 12]
    assert read == [in_turn.read_words(unit, scratch, 12).tolist() for unit in [*units, 1]]
    assert len({(*bus.wait(), bus.now_ps, bus.rtl_cycles) for bus in buses}) == 1
    with pytest.raises(DeviceError, match=r"unit 17 .* SLVERR"):
        together.read_each([17, 2], scratch, 16)
