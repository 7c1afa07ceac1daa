"""The vocabulary in which a block's `interface.py` declares its registers and records.

Gateware, driver, C header and docs all derive from such a declaration. This module imports no
Amaranth, so that a driver can use it on any host.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, IntEnum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

WORD_BITS = 32
WORD_BYTES = 4


@dataclass(frozen=True)
class Field:
    name: str
    bits: int
    doc: str
    values: type[IntEnum] | None = None
    reset: int = 0
    """The value after a reset, for a field of a read/write register."""


class Record:
    """Fields packed from bit 0 upwards, little-endian: a descriptor, a command or a register.

    A field whose name starts with an underscore is padding. No field spans two 64-bit words.
    """

    def __init__(self, name: str, doc: str, fields: Iterable[Field]) -> None:
        self.name, self.doc = name, doc
        self.fields: dict[str, Field] = {}
        self.offsets: dict[str, int] = {}
        self.bits = 0
        for field in fields:
            if field.name in self.fields or self.bits % 64 + field.bits > 64:
                raise ValueError(f"{name}.{field.name} is repeated, or spans two 64-bit words")
            self.fields[field.name], self.offsets[field.name] = field, self.bits
            self.bits += field.bits
        self.size_bytes = -(-self.bits // 8)

    def __iter__(self) -> Iterator[Field]:
        return (field for name, field in self.fields.items() if not name.startswith("_"))

    def encode(self, **values: int) -> int:
        """One record as an integer. Fields that are not given are zero."""
        word = 0
        for name, value in values.items():
            self._check(name, int(value), int(value))
            word |= int(value) << self.offsets[name]
        return word

    def decode(self, word: int) -> dict[str, int]:
        return {f.name: word >> self.offsets[f.name] & (1 << f.bits) - 1 for f in self}

    def pack(self, **columns: ArrayLike) -> NDArray[np.uint8]:
        """Many records, one row of bytes each. Columns broadcast; those not given are zero."""
        arrays = np.broadcast_arrays(*(np.atleast_1d(column) for column in columns.values()))
        words = np.zeros((len(arrays[0]), -(-self.bits // 64)), "<u8")
        for name, array in zip(columns, arrays, strict=True):
            if array.size:
                self._check(name, int(array.min()), int(array.max()))
            word, shift = divmod(self.offsets[name], 64)
            words[:, word] |= array.astype(np.uint64) << np.uint64(shift)
        return np.ascontiguousarray(words.view(np.uint8)[:, : self.size_bytes])

    def unpack(self, data: NDArray[Any]) -> dict[str, NDArray[np.uint64]]:
        """The columns of the records that lie back to back in `data`."""
        rows = np.ascontiguousarray(data).view(np.uint8).reshape(-1, self.size_bytes)
        padded = np.zeros((len(rows), -(-self.bits // 64) * 8), np.uint8)
        padded[:, : self.size_bytes] = rows
        columns = {}
        for field in self:
            word, shift = divmod(self.offsets[field.name], 64)
            mask = np.uint64((1 << field.bits) - 1)
            columns[field.name] = padded.view("<u8")[:, word] >> np.uint64(shift) & mask
        return columns

    def _check(self, name: str, least: int, most: int) -> None:
        limit = 1 << self.fields[name].bits
        if least < 0 or most >= limit:
            value = least if least < 0 else most
            raise ValueError(f"{self.name}.{name} = {value}, but it holds 0 to {limit - 1}")


class Access(Enum):
    """Who drives a register, and what a write does."""

    CONFIG = "read/write"
    STATUS = "read"
    COMMAND = "write; acts once"
    EVENTS = "read; write 1 to clear"
    COUNTER = "read; counts up from reset"


class Register(Record):
    """A record at an address. Past 32 bits it takes two words, the low one first."""

    def __init__(
        self, name: str, access: Access, doc: str, fields: Iterable[Field] | int = WORD_BITS
    ) -> None:
        """`fields` may be a width, for a register that holds a single `value`."""
        super().__init__(
            name, doc, [Field("value", fields, doc)] if isinstance(fields, int) else fields
        )
        self.access = access
        self.words = -(-self.bits // WORD_BITS)
        if self.words > (1 if access in (Access.COMMAND, Access.EVENTS) else 2):
            raise ValueError(f"register {name} is too wide at {self.bits} bits")


def counter(name: str, doc: str) -> Register:
    """48 bits last six days at 500 MHz. The two words are not latched: read them at rest."""
    return Register(name, Access.COUNTER, doc, 48)


@dataclass(frozen=True)
class Window:
    """A memory inside the block that the host reaches word by word. Aligned to its size."""

    name: str
    address: int
    size_bytes: int
    doc: str


class RegisterMap:
    """A block's AXI4-Lite address space. Registers follow one another from address 0.

    Every map starts with `id`, `irq_enable` and `irq_status`; `interrupts` are the fields of
    the last two. The block's `irq` output is high while an enabled interrupt is pending.
    """

    def __init__(
        self,
        block: str,
        *,
        interrupts: Mapping[str, str],
        registers: Iterable[Register],
        windows: Iterable[Window] = (),
    ) -> None:
        self.block = block
        self.id = int.from_bytes(block.encode()[:WORD_BYTES], "little")
        causes = [Field(name, 1, doc) for name, doc in interrupts.items()]
        self.registers: dict[str, Register] = {}
        self.addresses: dict[str, int] = {}
        self.end = 0
        for register in (
            Register("id", Access.STATUS, "The block's name in ASCII."),
            Register("irq_enable", Access.CONFIG, "Which interrupts raise `irq`.", causes),
            Register("irq_status", Access.EVENTS, "Pending interrupts.", causes),
            *registers,
        ):
            if register.name in self.registers:
                raise ValueError(f"{block} has two registers named {register.name}")
            self.registers[register.name], self.addresses[register.name] = register, self.end
            self.end += register.words * WORD_BYTES
        self.windows = {window.name: window for window in windows}
        top = self.end
        for window in sorted(self.windows.values(), key=lambda window: window.address):
            size = window.size_bytes
            if window.address < top or size & size - 1 or window.address % size:
                raise ValueError(f"window {window.name} overlaps, or is not an aligned power of 2")
            top = window.address + size
        self.address_bits = max(12, (top - 1).bit_length())

    def having(self, *access: Access) -> list[Register]:
        return [register for register in self.registers.values() if register.access in access]
