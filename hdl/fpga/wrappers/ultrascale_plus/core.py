"""The core's four streams and their descriptors, after AMD's product guide PG213.

The core is set to dword alignment, without straddling, and with client tags.
"""

from typing import NamedTuple

from amaranth.lib import data, enum

from nearmem.hdl.lib.interface import WORD_BITS
from nearmem.hdl.lib.streams import Channel

MAX_PAYLOAD_BYTES = 1024
# The completions that the core is documented to hold. Its 32 KiB for their data is no limit.
COMPLETION_HEADERS = 128
# Device Control in configuration space, in words, and its bit for extended tags.
DEVICE_CONTROL = 0x78 // 4
EXTENDED_TAG_BIT = 8
BUS_MASTER_BIT = 2  # of `cfg_function_status`
SEQUENCE_BITS = 6


class RequestType(enum.Enum, shape=4):
    MEMORY_READ = 0
    MEMORY_WRITE = 1
    MESSAGE = 12  # and all above it


class ErrorCode(enum.Enum, shape=4):
    NONE = 0
    POISONED = 1
    BAD_STATUS = 2
    BAD_LENGTH = 3
    MISMATCH = 4
    BAD_ADDRESS = 5
    UNKNOWN_TAG = 6
    FUNCTION_RESET = 8
    TIMEOUT = 9


def _layout(bits: int, **fields: tuple[int, int]) -> data.FlexibleLayout:
    """Each field is given as its lowest bit and its width."""
    members = {name: data.Field(width, lowest) for name, (lowest, width) in fields.items()}
    return data.FlexibleLayout(bits, {**members})


# The same on RQ and CQ, as far as the adapter uses it.
REQUEST = _layout(
    4 * WORD_BITS,
    address_type=(0, 2),
    word_address=(2, 62),
    words=(64, 11),
    type=(75, 4),
    requester_id=(80, 16),
    tag=(96, 8),
    traffic_class=(121, 3),
    attributes=(124, 3),
)
# The same on RC and CC, but that CC has no error code and no `ends_request`.
COMPLETION = _layout(
    3 * WORD_BITS,
    lower_address=(0, 7),
    error_code=(12, 4),
    byte_count=(16, 13),
    ends_request=(30, 1),
    words=(32, 11),
    status=(43, 3),
    poisoned=(46, 1),
    requester_id=(48, 16),
    tag=(64, 8),
    traffic_class=(89, 3),
    attributes=(92, 3),
)


class Sideband(NamedTuple):
    """The layouts of the four streams' `tuser`."""

    rq: data.FlexibleLayout
    rc: data.FlexibleLayout
    cq: data.FlexibleLayout
    cc: data.FlexibleLayout


_NARROW = Sideband(
    rq=_layout(62, first_enables=(0, 4), last_enables=(4, 4), sequence=(24, 4)),
    rc=_layout(75, discontinue=(42, 1)),
    cq=_layout(88, first_enables=(0, 4), last_enables=(4, 4), discontinue=(41, 1)),
    cc=_layout(33),
)
_WIDE = Sideband(
    rq=_layout(
        137,
        first_enables=(0, 4),
        last_enables=(8, 4),
        starts=(20, 1),
        ends=(26, 1),
        last_word=(28, 4),
        sequence=(61, SEQUENCE_BITS),
    ),
    rc=_layout(161, discontinue=(96, 1)),
    cq=_layout(183, first_enables=(0, 4), last_enables=(8, 4), discontinue=(96, 1)),
    cc=_layout(81, starts=(0, 1), ends=(6, 1), last_word=(8, 4)),
)


def is_wide(data_bits: int) -> bool:
    """At 512 bits, `tuser` has another layout, and marks the two ends of each packet."""
    return data_bits == 512


def stream(name: str, data_bits: int) -> Channel:
    """One of the streams that `Sideband` names. `keep` has a bit for each word."""
    user = getattr(_WIDE if is_wide(data_bits) else _NARROW, name)
    return Channel(data=data_bits, keep=data_bits // WORD_BITS, last=1, user=user)
