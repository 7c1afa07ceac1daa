"""TLP headers, as the PCI Express Base Specification lays them out (sections 2.2.7 and 2.2.9).

A header is 128 bits with its first byte at the top. One of three words has zeros below them.
"""

from amaranth.hdl import Cat, Const, Mux, Value
from amaranth.lib import data

from nearmem.hdl.lib.streams import Channel

HEADER_BITS = 128
COMPLETION_TYPE = 0b01010
FORMAT_WITH_DATA = 0b010
SUCCESS = 0

READ_CHANNEL = Channel(header=HEADER_BITS)


def write_channel(data_bits: int) -> Channel:
    """`header` and `notify` count on a TLP's first beat. Its first payload word is at bit 0."""
    return Channel(header=HEADER_BITS, data=data_bits, last=1, notify=1)


def completion_channel(data_bits: int) -> Channel:
    """Like `write_channel`. A completion without data takes one beat."""
    return Channel(header=HEADER_BITS, data=data_bits, last=1)


COMPLETION_HEADER = data.FlexibleLayout(
    HEADER_BITS,
    {
        "format": data.Field(3, 125),
        "type": data.Field(5, 120),
        "poisoned": data.Field(1, 110),
        "dwords": data.Field(10, 96),
        "status": data.Field(3, 77),
        "byte_count": data.Field(12, 64),
        "requester_id": data.Field(16, 48),
        "tag": data.Field(8, 40),
        "lower_address": data.Field(7, 32),
    },
)
# What `request_header` makes, for an adapter that takes it apart again.
REQUEST_HEADER = data.FlexibleLayout(
    HEADER_BITS,
    {
        "is_long": data.Field(1, 125),
        "dwords": data.Field(10, 96),
        "tag": data.Field(8, 72),
        "last_enables": data.Field(4, 68),
        "first_enables": data.Field(4, 64),
        "short_address": data.Field(32, 32),
        "long_address": data.Field(64, 0),
    },
)


def request_header(
    address: Value, length: Value, requester_id: Value, tag: Value | None = None
) -> Value:
    """The header of a read of `length` bytes if there is a `tag`, and else of a write."""
    rounded_up = address[:2] + length + 3
    is_one_word = rounded_up[3:] == 0
    from_first = (Const(0b1111) << address[:2])[:4]
    up_to_last = Const(0b1111) >> ~rounded_up[:2]
    # Below 4 GiB the short form is required.
    is_long = address[32:].any()
    dwords = rounded_up[2:12]  # 1,024 wraps to 0, as it should
    first_word = Cat(dwords, Const(0, 19), is_long, Const(tag is None, 2))
    second_word = Cat(
        Mux(is_one_word, from_first & up_to_last, from_first),
        Mux(is_one_word, 0, up_to_last),
        Const(0, 8) if tag is None else tag | Const(0, 8),
        requester_id,
    )
    word_address = Cat(Const(0, 2), address[2:])
    address_words = Mux(is_long, word_address, Cat(Const(0, 32), word_address[:32]))
    header: Value = Cat(address_words, second_word, first_word)
    return header


def zero_means_most(field: Value) -> Value:
    """A length of 0 means 1,024 words, and a byte count of 0 means 4,096."""
    count: Value = Cat(field, field == 0)
    return count
