"""The host's framing, and what it does with a line that leads nowhere."""

import os
import threading
import tracemalloc
import tty

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nearmem.hdl.fpga.interface import Target
from nearmem.host_driver.blocks.uart.link import Deframer, Link, frame
from nearmem.models.errors import DeviceError, HangError, InputError

# Weighted towards the four bytes that SLIP treats specially.
BYTES = st.one_of(st.sampled_from(b"\xc0\xdb\xdc\xdd"), st.integers(0, 255))
MESSAGES = st.lists(BYTES, min_size=1, max_size=40).map(bytes)


def test_a_frame_is_slip_around_the_standard_crc():
    # 0xCBF43926 is the check value of CRC-32/ISO-HDLC.
    assert frame(b"123456789") == b"\xc0123456789\x26\x39\xf4\xcb\xc0"
    assert frame(b"\xc0\xdb").startswith(b"\xc0\xdb\xdc\xdb\xdd")


@given(st.lists(st.tuples(MESSAGES, MESSAGES), max_size=5), st.integers(1, 50))
def test_messages_survive_noise_between_frames_and_any_cutting(pairs, piece):
    line = b"".join(noise + frame(message) for noise, message in pairs)
    deframer = Deframer()
    found = [m for at in range(0, len(line), piece) for m in deframer.feed(line[at : at + piece])]
    assert found == [message for _, message in pairs]


@given(MESSAGES, MESSAGES, st.data())
def test_a_damaged_frame_is_dropped_and_the_next_is_found(first, second, data):
    damaged = bytearray(frame(first))
    at = data.draw(st.integers(1, len(damaged) - 2))
    damaged[at : at + 1] = data.draw(st.sampled_from([b"", bytes([damaged[at] ^ 0x10]), b"xy"]))
    assert Deframer().feed(bytes(damaged) + frame(second)) == [second]


def test_endless_noise_takes_no_memory():
    deframer = Deframer()
    tracemalloc.start()
    for _ in range(1000):
        assert not deframer.feed(bytes(4096))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 50_000
    assert deframer.feed(frame(b"next")) == [b"next"]


@pytest.fixture
def terminal():
    """The far end of a pseudo-terminal, and a link on the near one."""
    far, near = os.openpty()
    tty.setraw(near)
    link = Link(os.ttyname(near), first_timeout_s=0.01)
    with os.fdopen(far, "r+b", buffering=0) as far_end:
        yield far_end, link
    link.close()
    os.close(near)


def test_a_silent_board_is_asked_five_times(terminal):
    far_end, link = terminal
    with pytest.raises(HangError, match="5 attempts at 1,000,000 baud brought nothing"):
        link.request(Target.BOARD, 0, 1)
    assert len(Deframer().feed(far_end.read(4096))) == 5


def test_an_echo_is_no_reply(terminal):
    far_end, link = terminal
    echo = threading.Thread(target=lambda: far_end.write(far_end.read(4096)))
    echo.start()
    with pytest.raises(HangError, match="does not answer"):
        link.request(Target.BOARD, 0, 1)
    echo.join()


def test_an_unplugged_board_is_named(terminal):
    far_end, link = terminal
    far_end.close()
    with pytest.raises(DeviceError, match=f"lost the board on {link.port}"):
        link.request(Target.BOARD, 0, 1)


def test_a_port_serves_one_host_at_a_time(terminal):
    with pytest.raises(InputError, match="cannot use"):
        Link(terminal[1].port)


@pytest.mark.parametrize("name", ["missing", "plain"])
def test_what_is_no_serial_port_is_refused(tmp_path, name):
    (tmp_path / "plain").write_text("precious")
    with pytest.raises(InputError, match="as a serial port"):
        Link(str(tmp_path / name))
    assert (tmp_path / "plain").read_text() == "precious"
