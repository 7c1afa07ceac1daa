"""The streams that join the engine's parts."""

from typing import Any

from amaranth.hdl import Cat, Value
from amaranth.lib import data, enum

from nearmem.hdl.dma.interface import (
    DESCRIPTORS_IN_FLIGHT,
    DEVICE_ADDRESS_BITS,
    INDEX_BLOCK_BYTES,
    PAGE_BYTES,
    Fault,
    Queue,
)
from nearmem.hdl.lib.streams import Channel

FAULT_BITS = len(Fault)
LENGTH = range(PAGE_BYTES + 1)
SLOT = range(DESCRIPTORS_IN_FLIGHT)
SLOT_BITS = (DESCRIPTORS_IN_FLIGHT - 1).bit_length()
SLOTS = len(Queue) * DESCRIPTORS_IN_FLIGHT
QUEUE = range(len(Queue))
PAGE_BITS = (PAGE_BYTES - 1).bit_length()


def bit_at(position: Value, bit: Value | int = 1) -> Value:
    """A mask with `bit` at `position`, and a place for every value that `position` can take."""
    mask: Value = Value.cast(bit) << position
    return mask


class Kind(enum.Enum, shape=2):
    DATA = 0
    FENCE = 1  # follows a descriptor's last request, and moves nothing
    DESCRIPTOR = 2
    INDEX = 3


# Travels with a request: whom it is for. `slot` is its descriptor's. `note` is an index block's
# number, or the faults that a fence's descriptor met before its rows became requests.
ROUTE = data.StructLayout({"kind": Kind, "slot": SLOT, "queue": QUEUE, "note": FAULT_BITS})

# Part of a row, no longer than a TLP. A span is a length less one, which saves adders.
PART = Channel(host=64, device=DEVICE_ADDRESS_BITS, span=PAGE_BITS, route=ROUTE)
# One TLP's worth: it crosses no 4 KiB boundary on either side.
REQUEST = Channel(host=64, device=DEVICE_ADDRESS_BITS, length=LENGTH, route=ROUTE)
# A descriptor or a block of an index list.
FETCH = Channel(address=64, route=ROUTE)
# A completion on its way to its ring.
RECORD = Channel(address=64, word=32)
# A request for data that failed, or a fence, which follows all others of its descriptor.
REPORT = Channel(route=ROUTE, faults=FAULT_BITS)


def slot_of(route: Any) -> Value:
    """Among the `SLOTS` of all queues."""
    slot: Value = Cat(route.slot, route.queue)
    return slot


def fill_channel(data_bits: int) -> Channel:
    """The answer to a FETCH, in numbered beats. `faults` counts on the last."""
    beats = range(INDEX_BLOCK_BYTES * 8 // data_bits)
    return Channel(data=data_bits, number=beats, last=1, route=ROUTE, faults=FAULT_BITS)
