"""What software knows of the DPU: its address spaces, custom instructions and registers."""

from enum import IntEnum

from nearmem.hdl.lib.interface import Access, Field, Record, Register, RegisterMap, Window, counter
from nearmem.models.machine.dpu import DpuConfig

STAGES = 14
COMMIT_STAGE = 9
# The scheduler hears of a commit one stage later, and can pick the tasklet in the cycle after that.
REISSUE_CYCLES = COMMIT_STAGE + 2
MAX_TASKLETS = 32
LOCKS = 32  # at least

# Where a program sees its memories. None is at 0, so that a null pointer faults.
IRAM_BASE = 0x0010_0000
WRAM_BASE = 0x0020_0000
MRAM_BASE = 0x8000_0000

DMA_ALIGN_BYTES = 8
DMA_MAX_BYTES = 2048
BANK_ALIGN_BYTES = 4096

# The sigmoid's table covers [0, 16) in Q16.16.
SIGMOID_ENTRIES = 256
SIGMOID_INTERVAL_BITS = 12
SIGMOID_FRACTION_BITS = 18


class Space(IntEnum):
    """Memories outside the block. Only a simulator has all but MRAM, which `retire` feeds."""

    MRAM = 0
    PROFILE = 1
    """Writing a byte for each word of code, with its kind, begins a new profile. Reading gives the
    sum that PROFILED asked for. host_driver/blocks/dpu/profile.py has both layouts."""
    TRACE = 2
    """A uint64 count, and from byte 8 on that many RETIRED records."""
    PROFILED = 3
    """Writing units' numbers as uint32 adds up their profiles. At address 1 it also clears them."""


# RISC-V's custom-0 to custom-3 opcodes. All are used with the R format.
MULTIPLY_OPCODE = 0x0B
SPECIAL_OPCODE = 0x2B
EXTENDED_OPCODE = 0x5B
PACKED_OPCODE = 0x7B


class Special(IntEnum):
    """`funct3` under SPECIAL_OPCODE. `funct7` is 0, unless stated."""

    DMA_READ = 0
    """Copies rd bytes from MRAM at rs2 to WRAM at rs1. The tasklet sleeps until that is done."""
    DMA_WRITE = 1
    """Copies rd bytes from WRAM at rs1 to MRAM at rs2. The tasklet sleeps until that is done."""
    SIGMOID = 2
    """rd = sigmoid(rs1), in Q16.16."""
    QUERY = 3
    """rd = the tasklet's number, or with a `funct7` of 1, the cycles since the start. With the
    extended instructions, a `funct7` of 2 gives the instructions retired since then."""
    LOCK = 4
    """Takes lock rs1, modulo the number of locks, waiting while it is taken. With the extended
    instructions and a `funct7` of 1, it does not wait, and rd = whether the lock was taken."""
    UNLOCK = 5
    """Releases lock rs1. With a `funct7` of 1, it wakes tasklet rs1 instead."""
    BARRIER = 6
    """Sleeps until all started tasklets are at a barrier. With a `funct7` of 1, it sleeps until
    another tasklet wakes this one; a wake-up that came earlier counts."""
    STOP = 7


class Extended(IntEnum):
    """`funct3` under EXTENDED_OPCODE, which a DPU has with `extended_isa`, like Zba and Zilsd."""

    ADD_CARRY = 0
    """RISC-V's add or sub, which also sets the tasklet's carry. If `funct7` is odd, it goes on
    from the last carry, as the high word of a sum does."""
    MULTIPLY_STEP = 1
    """With k in `funct7`, adds rs1 << k to rd if bit k of rs2 is set. If rs2 has no higher bit, it
    skips the next 31 - k instructions, which are the remaining steps."""
    DIVIDE_STEP = 2
    """rd = 2 * rs1, or if that is at least rs2, rd = 2 * rs1 - rs2 + 1."""
    LEADING_ZEROS = 3
    """rd = the number of leading zeros of rs1."""


class Packed(IntEnum):
    """`funct3` under PACKED_OPCODE. `funct7` is 0, and all numbers are signed.

    A pair is an even register with the next one as its high word, as in Zilsd. The pair x0 is zero.
    """

    DOT4 = 0
    """With `dot_product`, the pair rd gains the dot product of the four 16-bit numbers in the pair
    rs1 and the four in the pair rs2. The sum wraps at 64 bits."""
    DOT2 = 1
    """The same for the two words of the pair rs1, and the two 16-bit numbers in rs2."""
    ROUND = 2
    """With `rounding_shift`, rd = the pair rs1 shifted right by rs2 modulo 32, rounded half up,
    and saturated to a word."""


class Fault(IntEnum):
    NONE = 0
    ILLEGAL_INSTRUCTION = 1
    BAD_JUMP = 2
    BAD_ADDRESS = 3
    BAD_DMA = 4
    STACK_OVERFLOW = 5
    BREAKPOINT = 6
    DEADLOCK = 7
    BANK_ERROR = 8
    HALTED = 9


MULTIPLY_FUNCTION = Record(
    "multiply_function",
    "`funct3`, then `funct7`, of the narrow multiply: rd = (byte of rs1 × byte of rs2) << shift.",
    [
        Field("step", 1, "Adds the product to rd."),
        Field("a_signed", 1, "The byte of rs1 is signed."),
        Field("b_signed", 1, "The byte of rs2 is signed."),
        Field("a_byte", 2, "Which byte of rs1."),
        Field("b_byte", 2, "Which byte of rs2."),
        Field("shift_bytes", 2, "How far the product moves up."),
    ],
)
SIGMOID_ENTRY = Record(
    "sigmoid_entry",
    "Entry i covers i/16 to (i + 1)/16. Both fields are in units of 2**-18.",
    [
        Field("rise", 13, "What the function gains over the interval."),
        Field("start", 19, "The function at the start of the interval."),
    ],
)
RETIRED = Record(
    "retired",
    "An instruction that has completed, as the `retire` port shows it.",
    [
        Field("value", 32, "What it wrote to `rd`."),
        Field("pc", 16, "Its place in IRAM, in words."),
        Field("rd", 8, "The register that it wrote, or 0."),
        Field("tasklet", 8, "Who ran it."),
    ],
)
RECORDS = (MULTIPLY_FUNCTION, SIGMOID_ENTRY)

REGISTERS = RegisterMap(
    "dpu",
    interrupts={"stopped": "All tasklets have stopped, or there was a fault."},
    registers=[
        Register(
            "build",
            Access.STATUS,
            "The parameters that the block was built with.",
            [
                Field("tasklets", 8, "Hardware threads."),
                Field("iram_kib", 8, "Instruction memory."),
                Field("wram_kib", 16, "Scratchpad."),
                Field("mram_kib", 24, "DRAM bank."),
                Field("multiplier", 7, "Operand bits of the multiplier."),
                Field("sigmoid_lut", 1, "The pipeline has the sigmoid."),
            ],
        ),
        Register("start", Access.COMMAND, "Starts the tasklets whose bits are set, if stopped."),
        Register("halt", Access.COMMAND, "Write 1 to stop a running DPU with a fault.", 1),
        Register(
            "status",
            Access.STATUS,
            "How the last start went.",
            [
                Field("running", 1, "While it is, the windows refuse the host."),
                Field("fault", 4, "Why it stopped early.", Fault),
                Field("tasklet", 5, "Whose instruction or DMA faulted."),
            ],
        ),
        Register("fault_address", Access.STATUS, "The faulting data address or stack pointer."),
        Register("alive", Access.STATUS, "Tasklets that have started and not stopped."),
        Register("at_barrier", Access.STATUS, "Tasklets that sleep at a barrier, or until woken."),
        Register("at_lock", Access.STATUS, "Tasklets that wait until a lock is released."),
        counter("cycles", "Cycles spent running: the sum of the next five, but for a fault."),
        counter("instructions", "Instructions retired."),
        counter("lock_retries", "Issues of a lock instruction that found its lock taken."),
        counter("stall_dma", "Cycles with no issue, while a tasklet waited for a DMA."),
        counter("stall_sync", "Other cycles with no issue, while one waited at a barrier or lock."),
        counter("stall_pipeline", "Other cycles with no issue: too few tasklets were running."),
        counter("dma_transfers", "DMA instructions."),
        counter("dma_bytes", "Bytes that they moved."),
        Register(
            "bank_base",
            Access.CONFIG,
            "Where the bank begins on `m_axi`: a multiple of 4 KiB. It takes effect at a start.",
        ),
        Register(
            "features",
            Access.STATUS,
            "More parameters that the block was built with.",
            [
                Field("extended_isa", 1, "It has the extended instructions."),
                Field("lock_keeps_turn", 1, "A tasklet that waits for a lock keeps its turn."),
                Field("dma_slot_bytes", 4, "A DMA takes an issue slot for this many bytes."),
                Field("locks", 10, "Hardware locks."),
                Field("wide_loads", 1, "It has 64-bit loads and stores, whatever else it has."),
                Field("dot_product", 1, "It has the packed dot products."),
                Field("rounding_shift", 1, "It has the rounding shift."),
            ],
        ),
    ],
    windows=[
        Window("pc", 0x100, 4 * MAX_TASKLETS, "Each tasklet's next instruction, in IRAM words."),
        Window(
            "stack_limit",
            0x180,
            4 * MAX_TASKLETS,
            "Each tasklet's lowest stack pointer, or 0 for no check. Write only.",
        ),
        Window("sigmoid", 0x400, 4 * SIGMOID_ENTRIES, "The sigmoid's table. Write only."),
        Window("gprs", 0x1000, 128 * MAX_TASKLETS, "Each tasklet's 32 registers. Read only."),
        Window("iram", 0x1_0000, 0x1_0000, "Instruction memory. Write only, in whole words."),
        Window("wram", 0x4_0000, 0x4_0000, "Scratchpad."),
    ],
)


def build_of(config: DpuConfig, register: str = "build") -> dict[str, int]:
    """The fields of the `build` register, or of `features`."""
    values = {**config.model_dump(), "sigmoid_lut": config.sigmoid == "lut"}
    return {field.name: int(values[field.name]) for field in REGISTERS.registers[register]}
