"""The pooling unit as a driver sees it: packets, row layouts and registers.

A command is one packet on the `command` stream, and is answered, in order, by one packet on the
`result` stream. Each part of a packet is padded to whole 64 B bursts.

    look-up   COMMAND, entries              ->   one row of FP32 for each bag, STATUS
    update    COMMAND, gradients, entries   ->   STATUS
    echo      COMMAND                       ->   STATUS

An entry is an ENTRY, followed by an FP32 weight if the command is `weighted`. Up to `MAX_WAYS`
bags are open at once, each in a way of the accumulator, and entries visit the ways in turn. A
bag's row leaves when its last entry has been added.

In an update, a "bag" lists the gradients of one table row, and its last entry names that row.
The gradients that fit the unit's buffer stay there, and the rest go to `gradient_address`.

A row may be followed in memory by whole bursts of optimizer state, which a look-up and SGD pass
over. AdaGrad's state is the first float of one such burst, and it writes zeros to the rest.
"""

from enum import IntEnum

from nearmem.hdl.lib.interface import Access, Field, Record, Register, RegisterMap, counter
from nearmem.models.machine.dram import BURST_BYTES

CHUNK_VALUES = BURST_BYTES // 4  # a chunk is as many columns as make one burst of FP32
MAX_DIM = 4096  # also the size of the accumulator, which the open bags share
MAX_CHUNKS = MAX_DIM // CHUNK_VALUES
MAX_WAYS = 16
MAX_STATE_BURSTS = 4095
INT8_HEADER_BYTES = 16  # a stored INT8 row starts with its FP32 scale, its FP32 bias and padding
FLUSHED_LINES = 64  # emptying the cache clears so many lines in a cycle
# A write-back takes a run of neighbouring lines, and then turns to the next page of the cache.
RUN_LINES, PAGE_LINES = 8, 64


class Space(IntEnum):
    """What a Bus reaches besides the registers. The two streams ignore the address."""

    MEMORY = 0
    """The memory on `m_axi`, directly. Used to load and to inspect tables."""
    COMMANDS = 1
    """A write queues one packet, with `tlast` on its last beat, and returns at once. The Bus
    feeds the queue to the `command` stream while time passes."""
    RESULTS = 2
    """While time passes the Bus collects the `result` stream, without limit. A read takes the
    oldest bytes. The driver reads only packets that the register `completed` has counted."""


class Operation(IntEnum):
    SUM = 1
    MAX = 2
    UPDATE = 3
    """An update by SGD."""
    ADAGRAD = 4
    """An update by row-wise AdaGrad."""
    ECHO = 5
    """Does nothing. Its status marks a place in the stream of results."""


class RowFormat(IntEnum):
    FP32 = 0
    FP16 = 1
    INT8 = 2


class Fault(IntEnum):
    NONE = 0
    BAD_COMMAND = 1
    BAD_LENGTH = 2
    BAD_INDEX = 3
    BAD_BAGS = 4
    READ_ERROR = 5
    WRITE_ERROR = 6


class Phase(IntEnum):
    HEADER = 0
    CHECK = 1
    GRADIENTS = 2
    SETTLE = 3
    ENTRIES = 4
    SKIP = 5
    DRAIN = 6
    STATUS = 7


COMMAND = Record(
    "command",
    "The start of a command packet. Addresses and sizes count 64 B bursts.",
    [
        Field("operation", 4, "What to do.", Operation),
        Field("format", 2, "How the table's rows are stored. An update needs FP32.", RowFormat),
        Field("weighted", 1, "A weight follows each entry. Not with MAX."),
        Field("chunks", 9, "The width of a row in sixteens of columns, rounded up: 1 to 256."),
        Field("tag", 16, "Comes back in the status."),
        Field("entries", 32, "How many entries the packet holds."),
        Field("table_address", 40, "Where row 0 is."),
        Field("state_bursts", 12, "The bursts of state after each row. ADAGRAD needs 1."),
        Field(
            "flush",
            1,
            "First writes deferred rows back and empties the cache. "
            "Set it after writing to memory directly.",
        ),
        Field("hinted", 1, "An index has 29 bits, and its top bit keeps its row out of the cache."),
        Field(
            "deferring",
            1,
            "An update may write rows only to the cache, and rows so deferred stay there. "
            "A command without this bit first writes them all to memory. A reset loses them.",
        ),
        Field("_0", 9, ""),
        Field("table_size", 40, "A row that ends past this is a bad index."),
        Field("dim", 13, "For ADAGRAD, the width of a row in columns."),
        Field(
            "window",
            11,
            "An update starts no row while this many bursts of rows are read but not yet written. "
            "0 sets no limit.",
        ),
        Field(
            "gradient_address",
            40,
            "Room for all of an update's gradients, outside the table. "
            "Only those that do not fit the gradient buffer are written there.",
        ),
        Field("_1", 24, ""),
        Field("gradient_size", 32, "How many bursts of gradients the packet holds."),
        Field("step", 32, "FP32: the learning rate, negated. For ECHO, any token but 0."),
    ],
)

ENTRY = Record(
    "entry",
    "One row to read.",
    [
        Field("index", 30, "The row. In an update, the gradient, unless `last` is set."),
        Field("last", 1, "Closes this way's bag. The way's next entry opens another."),
        Field("turn", 1, "The next entry belongs to way 0, rather than to the next way."),
    ],
)

STATUS = Record(
    "status",
    "The last burst of a result packet.",
    [
        Field("fault", 4, "The first thing that went wrong.", Fault),
        Field("_0", 12, ""),
        Field("tag", 16, "The command's tag."),
        Field(
            "entry", 32, "For BAD_INDEX and BAD_BAGS, the entries before it. For ECHO, the token."
        ),
    ],
)

BYPASS = 1 << ENTRY.fields["index"].bits - 1
"""The bit of a `hinted` index that keeps its row out of the cache."""

RECORDS = (COMMAND, ENTRY, STATUS)

REGISTERS = RegisterMap(
    "pool",
    interrupts={"done": "A result packet has left.", "fault": "A command has failed."},
    registers=[
        Register(
            "build",
            Access.STATUS,
            "The parameters that the unit was built with.",
            [
                Field("lanes", 8, "Multiply-add lanes."),
                Field("address_bits", 8, "The width of an address on `m_axi`."),
                Field("rowwise_adagrad", 1, "The unit has the operation ADAGRAD."),
                Field("cache_kib", 13, "The size of the cache, or 0."),
            ],
        ),
        Register(
            "state",
            Access.STATUS,
            "The command in hand.",
            [Field("phase", 4, "How far it is.", Phase), Field("fault", 4, "Its fault.", Fault)],
        ),
        Register("completed", Access.STATUS, "Result packets that have left, modulo 2**32."),
        counter("busy_cycles", "Cycles with a command in hand."),
        counter("lane_cycles", "Cycles in which the lanes took operands."),
        counter("adder_wait_cycles", "Cycles in which a row waited for the sum before it."),
        counter("output_wait_cycles", "Cycles in which a row waited for room for its result."),
        counter("command_wait_cycles", "Cycles in which the rest of a packet had yet to come."),
        counter("read_bursts", "Bursts read from memory."),
        counter("write_bursts", "Bursts written to memory."),
        counter("cache_hits", "Bursts that came from the cache."),
        counter("cache_misses", "Bursts that the cache passed to memory, bypassed ones included."),
        counter("cache_fills", "Bursts that went from memory into the cache."),
        Register(
            "echo",
            Access.STATUS,
            "The token of an ECHO that was the last command and has been answered, or else 0.",
        ),
        Register("gradient_kib", Access.STATUS, "The size of the gradient buffer in KiB, or 0."),
        counter("cache_stores", "Bursts of updated rows that were written into the cache."),
        counter("cache_write_backs", "Bursts that went from the cache to memory."),
        counter("gradient_reads", "Bursts that came from the gradient buffer."),
        counter("gradient_writes", "Bursts that were written into the gradient buffer."),
    ],
)


def chunks(dim: int) -> int:
    return -(-dim // CHUNK_VALUES)


def row_bursts(dim: int, row_format: RowFormat) -> int:
    """The bursts that a stored row takes. Every row starts a burst."""
    value_bytes = 4 >> row_format
    header_bytes = INT8_HEADER_BYTES if row_format is RowFormat.INT8 else 0
    return -(-(header_bytes + dim * value_bytes) // BURST_BYTES)


def ways(dim: int) -> int:
    """How many bags of this width may be open at once."""
    return min(MAX_WAYS, MAX_CHUNKS // chunks(dim))
