"""The board's side of the serial line, and the Bus over it, around the toy block."""

from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nearmem.hdl.fpga.interface import MAX_WORDS, REQUEST, Target
from nearmem.hdl.lib.axi import DECERR
from nearmem.hdl.lib.interface import RegisterMap
from nearmem.host_driver.blocks.registers import Registers
from nearmem.host_driver.blocks.uart import bus as uart
from nearmem.host_driver.blocks.uart.link import Deframer, Link, frame
from nearmem.models.errors import DeviceError, HangError, InputError
from tests.fpga.test_link import BYTES
from tests.fpga.virtual import MEMORY_BYTES, VirtualBoard, dropping
from tests.toy import DESIGN, PERIOD_PS, REGISTERS, start_sum

WORDS = st.lists(BYTES, max_size=64).map(lambda found: bytes(found[: len(found) // 4 * 4]))


@pytest.fixture(scope="module")
def board():
    return VirtualBoard(DESIGN)


def open_bus(link, registers=REGISTERS):
    return closing(uart.UartBus(link, registers, period_ps=PERIOD_PS))


@pytest.fixture
def bus(board):
    with board.plugged_in() as port, open_bus(Link(port)) as bus:
        yield bus


def request(written=b"", *, sequence=0, first=1, address=0, words=None):
    header = REQUEST.encode(
        sequence=sequence,
        first=first,
        target=Target.MEMORY,
        address=address,
        write=bool(written),
        words=len(written) // 4 if words is None else words,
    )
    return frame(header.to_bytes(REQUEST.size_bytes, "little") + written)


def replies(board, line):
    found = Deframer().feed(board.exchange(line))
    return found or Deframer().feed(board.exchange(b""))  # the memory was being zeroed


@given(WORDS, st.lists(BYTES, max_size=30).map(bytes), st.integers(0, 255))
def test_any_bytes_are_stored_and_read_back_after_any_noise(board, written, noise, sequence):
    done = bytes([sequence, 0])
    assert replies(board, noise + request(written, sequence=sequence)) == [done]
    reading = request(sequence=sequence, words=len(written) // 4)
    assert replies(board, noise + reading) == [done + written]


@given(WORDS.filter(len), st.data())
def test_a_damaged_request_does_nothing(board, written, data):
    kept = bytes(range(64))
    replies(board, request(kept))
    damaged = bytearray(request(written))
    at = data.draw(st.integers(1, len(damaged) - 2))
    damaged[at : at + 1] = data.draw(st.sampled_from([b"", bytes([damaged[at] ^ 1]), b"xy"]))
    assert replies(board, bytes(damaged)) == []
    assert replies(board, request(words=16)) == [bytes(2) + kept]


@pytest.mark.parametrize(
    ("words", "size_bytes"), [(2, 4), (1, 8), (1, 5), (MAX_WORDS + 1, 4 * MAX_WORDS + 4), (1, 2052)]
)
def test_a_request_of_the_wrong_length_does_nothing(board, words, size_bytes):
    replies(board, request(b"kept"))
    assert replies(board, request(b"x" * size_bytes, words=words)) == []
    assert replies(board, request(words=1)) == [b"\0\0kept"]


def test_a_repeated_request_is_answered_but_does_not_act(board):
    replies(board, request(b"once", sequence=7))
    assert replies(board, request(b"more", sequence=7, first=0)) == [b"\7\0"]
    for _ in range(2):
        assert replies(board, request(words=1, sequence=8, first=0)) == [b"\10\0once"]


def test_a_word_past_the_memory_fails_and_does_not_wrap(board):
    replies(board, request(b"kept"))
    assert replies(board, request(b"lastpast", address=MEMORY_BYTES - 4)) == [bytes([0, DECERR])]
    assert replies(board, request(words=1)) == [b"\0\0kept"]


def test_a_job_runs_and_takes_the_blocks_own_time(bus):
    words = np.arange(700, dtype=np.uint32) ** 2
    bus.advance(10**9)
    registers = start_sum(bus, 0, words)
    assert bus.wait() == [0]
    assert registers.read("total") == words.sum()
    assert 700 <= bus.rtl_cycles <= 3 * 700
    assert bus.now_ps == 10**9 + bus.rtl_cycles * PERIOD_PS


def test_a_deadline_before_the_interrupt_comes_first(bus):
    start_sum(bus, 0, np.ones(100, np.uint32))
    assert (bus.wait(PERIOD_PS), bus.now_ps) == ([], PERIOD_PS)
    assert bus.wait(10**9) == [0]


def test_rows_land_at_any_alignment(bus):
    random, expected = np.random.default_rng(0), np.zeros(256, np.uint8)
    for row_bytes in 1, 2, 7, 8:
        starts = [*random.integers(0, 240, 3), 101, 101 + row_bytes]
        rows = random.integers(1, 256, (len(starts), row_bytes), np.uint8)
        bus.write_rows(0, 0, starts, rows)
        for start, row in zip(starts, rows, strict=True):
            expected[start : start + row_bytes] = row
        found = bus.read_rows(0, 0, starts, row_bytes)
        assert found.tolist() == [expected[at : at + row_bytes].tolist() for at in starts]
    assert bus.read_memory(0, 0, 0, 256).tolist() == expected.tolist()


def test_opening_the_bus_restarts_the_block_and_zeroes_memory(board):
    with board.plugged_in() as port:
        with open_bus(Link(port)) as bus:
            start_sum(bus, 0, np.ones(9, np.uint32))
            bus.write_memory(0, 0, MEMORY_BYTES - 4, np.ones(4, np.uint8))
        with open_bus(Link(port)) as bus:
            assert Registers(bus, 0, REGISTERS).counters() == {"beats": 0}
            assert not bus.read_rows(0, 0, [0, MEMORY_BYTES - 4], 4).any()


def test_dropped_bytes_cost_only_time(board):
    words = np.arange(50, dtype=np.uint32)
    with board.plugged_in(dropping(3, 150), dropping(5, 2100)) as port:
        link = Link(port, first_timeout_s=0.1)
        with open_bus(link) as bus:
            registers = start_sum(bus, 0, words)
            assert bus.wait() == [0]
            assert (registers.read("total"), registers.read("beats")) == (words.sum(), 50)
    assert link.repeats >= 3


def test_a_command_whose_reply_is_lost_acts_once(board):
    losses = []
    with board.plugged_in(to_host=lambda chunk: losses.pop() if losses else chunk) as port:
        with open_bus(link := Link(port)) as bus:
            registers = Registers(bus, 0, REGISTERS)
            registers.write("words", 5)
            losses.append(b"")
            registers.write("control", start=1)
            assert registers.read("beats") == 5
    assert link.repeats >= 1


def test_faults_are_reported(bus, monkeypatch):
    with pytest.raises(DeviceError, match="read from 0x800 on with DECERR"):
        bus.read_words(0, 0x800, 1)
    with pytest.raises(DeviceError, match="write from 0x0 on with SLVERR"):
        bus.write_words(0, 0, [1])
    with pytest.raises(InputError, match="the board has 65,536"):
        bus.write_memory(0, 0, MEMORY_BYTES - 1, np.zeros(2, np.uint8))
    with pytest.raises(HangError, match="is idle, yet the driver waits"):
        bus.wait()
    monkeypatch.setattr(uart, "_WATCHDOG_CYCLES", 50_000)
    Registers(bus, 0, REGISTERS).write("control", jam=1)
    with pytest.raises(HangError, match=r"made no progress for 50,000 cycles.*beats=0"):
        bus.wait()


def test_a_board_with_another_design_is_refused(board, monkeypatch):
    with board.plugged_in() as port:
        with pytest.raises(InputError, match="holds a toy; load what `nearmem synth dpu`"):
            open_bus(Link(port), RegisterMap("dpu", interrupts={}, registers=[]))
        monkeypatch.setattr(uart, "PROTOCOL", 2)
        with pytest.raises(InputError, match="another version of nearmem"):
            open_bus(Link(port))
