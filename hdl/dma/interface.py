"""The DMA engine's registers, descriptors and completions."""

from enum import IntEnum, IntFlag

from nearmem.hdl.lib.interface import Access, Field, Record, Register, RegisterMap, counter

PAGE_BYTES = 4096  # neither a PCIe request nor an AXI burst may cross a multiple of this
DEVICE_ADDRESS_BITS = 40
PITCH_BITS = 18
INDEX_BYTES = 4
# PCIe's smallest read completion boundary: an aligned read of this size comes back in one piece.
INDEX_BLOCK_BYTES = 64
SEQUENCE_BITS = 16
DESCRIPTORS_IN_FLIGHT = 8  # for each queue
SMALLEST_TLP_LIMIT_BYTES = 128  # MPS and MRRS are encoded as this times a power of two
SHORT_TAGS = 32  # PCIe's tags have five bits, unless the host enables extended ones

# Where the bus addresses of peers' memories lie in the simulated machine.
PEER_WINDOW = 1 << 56


class Space(IntEnum):
    HOST = 0
    DEVICE = 1


class Queue(IntEnum):
    """A read moves data to the device, a write from it. Bit 0 is the class."""

    READ_FOREGROUND = 0
    READ_BACKGROUND = 1
    WRITE_FOREGROUND = 2
    WRITE_BACKGROUND = 3

    @property
    def prefix(self) -> str:
        """How the names of this queue's registers begin."""
        return self.name.lower()


class Fault(IntFlag):
    """What went wrong with a descriptor. Several may apply."""

    BAD_DESCRIPTOR = 1
    ERROR_COMPLETION = 2
    POISONED = 4
    MALFORMED_COMPLETION = 8
    TIMEOUT = 16
    DEVICE_MEMORY = 32


DESCRIPTOR = Record(
    "descriptor",
    "Copies `rows` rows. On each side, row i lies at the address plus `pitch_bytes` times i, or "
    "times its index if that side is indexed.",
    [
        Field("host_address", 64, "A bus address, of the host's memory or a peer's."),
        Field("device_address", DEVICE_ADDRESS_BITS, "An address on `m_axi`."),
        Field("pitch_bytes", PITCH_BITS, "From one row to the next."),
        Field("host_indexed", 1, "The index list has a 32-bit host index for each row."),
        Field("device_indexed", 1, "It has a device index for each row, after any host index."),
        Field("index_on_device", 1, "The index list lies in device memory."),
        Field("_reserved", 3, "Zero."),
        Field("index_address", 64, "The index list, aligned to 64 B and read in whole 64 B."),
        Field("row_bytes", 32, "The length of each row. 0 moves nothing."),
        Field("rows", 32, "1 for a plain copy. 0 moves nothing."),
    ],
)

COMPLETION = Record(
    "completion",
    "Written, after all of a descriptor's data, to the entry with that descriptor's number.",
    [
        Field("sequence", SEQUENCE_BITS, "Descriptors that the queue has finished, with this one."),
        Field("bad_descriptor", 1, "A reserved bit is set, or the index list is not aligned."),
        Field("error_completion", 1, "A read was answered with a status other than success."),
        Field("poisoned", 1, "Read data came poisoned, and was dropped."),
        Field("malformed_completion", 1, "A completion did not fit its request, and was dropped."),
        Field("timeout", 1, "A read was not answered in time."),
        Field("device_memory", 1, "Device memory answered with an error."),
        Field("_reserved", 10, "Zero."),
    ],
)

RECORDS = (DESCRIPTOR, COMPLETION)

_RINGS = "The four queues' rings, one after another, aligned to their joint size."
_DOORBELL = (
    "Descriptors submitted. A count that goes back, or is more than a ring ahead of those finished,"
    " is refused with SLVERR, as is any count while the queue is halted or being reset."
)


def _for_each_queue(name: str, doc: str) -> Field:
    return Field(name, len(Queue), f"A bit for each queue. {doc}")


REGISTERS = RegisterMap(
    "dma",
    interrupts={"completion": "A completion has been written, and nothing can overtake it."},
    registers=[
        Register(
            "link",
            Access.CONFIG,
            "What enumeration settled. Change it only while the engine is idle.",
            [
                Field("requester_id", 16, "Bus, device and function."),
                Field("max_payload", 3, "MPS is 128 B times 2 to this power."),
                Field("max_read", 3, "MRRS is 128 B times 2 to this power."),
            ],
        ),
        Register("read_room", Access.CONFIG, "64 B completions that the core can hold.", 16),
        Register("timeout_cycles", Access.CONFIG, "For a read's answer. 0 waits for ever.", 31),
        Register("ring_bits", Access.CONFIG, "Each ring has 2 to this power entries.", 4),
        Register("descriptors", Access.CONFIG, _RINGS, 64),
        Register("completions", Access.CONFIG, _RINGS, 64),
        *(
            Register(f"{queue.prefix}_{name}", access, doc, SEQUENCE_BITS)
            for queue in Queue
            for name, access, doc in (
                ("doorbell", Access.CONFIG, _DOORBELL),
                ("completed", Access.STATUS, "Descriptors finished."),
            )
        ),
        Register("tags_in_use", Access.STATUS, "Tags that have been issued and not freed.", 9),
        counter("busy_cycles", "Cycles with a descriptor under way."),
        counter("read_requests", "Read TLPs, those for descriptors and index lists included."),
        counter("read_bytes", "What they asked for."),
        counter("write_requests", "Write TLPs, those for completions included."),
        counter("write_bytes", "What they carried."),
        counter("read_stall_cycles", "Cycles in which a read waited for a tag or for room."),
        counter("stray_completions", "Completions for no outstanding read, which are dropped."),
        Register(
            "control",
            Access.CONFIG,
            "What the engine may do. Each bit is 1 after a reset, and may change at any time.",
            [
                Field(
                    "enable", 1, "At 0 it fetches no descriptor, and finishes the rest.", reset=1
                ),
                Field("bus_master", 1, "At 0 it starts no TLP, and busy queues halt.", reset=1),
                Field("extended_tags", 1, "At 0 it uses only the tags below 32.", reset=1),
            ],
        ),
        Register(
            "queue_reset",
            Access.COMMAND,
            "A bit for each queue. The queue finishes the descriptors that it has fetched, forgets "
            "the others, and counts from 0 again.",
            len(Queue),
        ),
        Register(
            "queue_status",
            Access.STATUS,
            "The end of a queue's reset clears all of its bits.",
            [
                _for_each_queue("resetting", "It may still write to memory."),
                _for_each_queue("halted", "It lost its work. No queue sends until it is reset."),
                _for_each_queue("refused", "A doorbell was refused."),
            ],
        ),
    ],
)
