"""The Bus: all that a register-level driver knows of the machine below it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nearmem.models.errors import DeviceError


class Bus(ABC):
    """Reaches `units` instances of one block, numbered from 0.

    Only `wait` and `advance` move `now_ps`. A driver charges for its register and memory
    accesses with `advance`, from the machine description.

    A `space` is a memory outside the block (a DRAM bank, host memory) or the host's end of one
    of its streams. Each block's `interface.py` lists its own in `Space`.
    """

    units: int

    @property
    @abstractmethod
    def now_ps(self) -> int:
        """The host's time."""

    @abstractmethod
    def read_words(self, unit: int, address: int, count: int) -> NDArray[np.uint32]:
        """Reads consecutive words over AXI4-Lite. An error response raises DeviceError."""

    @abstractmethod
    def write_words(self, unit: int, address: int, words: ArrayLike) -> None:
        """Writes consecutive words over AXI4-Lite. An error response raises DeviceError."""

    @abstractmethod
    def read_rows(
        self, unit: int, space: int, addresses: ArrayLike, row_bytes: int
    ) -> NDArray[np.uint8]:
        """One row of bytes from each address. Memory that was never written reads as zero."""

    @abstractmethod
    def write_rows(self, unit: int, space: int, addresses: ArrayLike, rows: NDArray[Any]) -> None:
        """Writes the bytes of `rows[i]` at `addresses[i]`, in order."""

    @abstractmethod
    def wait(self, deadline_ps: int | None = None) -> list[int]:
        """Lets time pass until a unit's `irq` is high, or until the deadline.

        Returns the units whose `irq` is high: none if the deadline came first. Raises HangError
        if a unit is stuck, or if there is no deadline and no interrupt can come.
        """

    @abstractmethod
    def advance(self, duration_ps: int) -> None:
        """Lets host time pass. The units run on, whether or not they interrupt."""

    @property
    def rtl_cycles(self) -> int:
        """Cycles really evaluated, over all units, if this Bus counts them."""
        return 0

    def model_counters(self, unit: int) -> dict[str, int]:
        """What the models around a simulated unit have counted."""
        return {}

    def close(self) -> None:  # noqa: B027
        """Frees what lies below, if anything does."""

    @contextmanager
    def closed_on_error(self) -> Iterator[None]:
        """Closes the Bus if a driver fails to attach, since nobody else is left to do so."""
        try:
            yield
        except BaseException:
            self.close()
            raise

    def read_each(self, units: Sequence[int], address: int, count: int) -> NDArray[np.uint32]:
        """Reads the same words of several distinct units, which a simulator does all at once."""
        rows = [self.read_words(unit, address, count) for unit in units]
        return np.array(rows, np.uint32).reshape(len(units), count)

    def write_each(self, units: Sequence[int], address: int, rows: ArrayLike) -> None:
        """Writes a row of words to each of several distinct units, or one row to them all."""
        words = np.asarray(rows, np.uint32)
        each = np.broadcast_to(words, (len(units), words.shape[-1]))
        for unit, row in zip(units, each, strict=True):
            self.write_words(unit, address, row)

    def read_memory(
        self, unit: int, space: int, address: int, size_bytes: int
    ) -> NDArray[np.uint8]:
        return self.read_rows(unit, space, [address], size_bytes).reshape(-1)

    def write_memory(self, unit: int, space: int, address: int, values: NDArray[Any]) -> None:
        self.write_rows(unit, space, [address], np.ascontiguousarray(values).reshape(1, -1))


def as_rows(
    addresses: ArrayLike, rows: NDArray[Any]
) -> tuple[NDArray[np.uint64], NDArray[np.uint8]]:
    """The arguments of `write_rows` as flat addresses and a contiguous matrix of bytes."""
    flat = np.ascontiguousarray(addresses, np.uint64).reshape(-1)
    if len(flat) != len(rows):
        raise ValueError(f"{len(flat)} addresses for {len(rows)} rows")
    row_bytes = rows.nbytes // max(len(rows), 1)
    return flat, np.ascontiguousarray(rows).reshape(-1).view(np.uint8).reshape(len(rows), row_bytes)


def refused(unit: int, is_write: bool, address: int, response: int) -> DeviceError:
    """The error for an AXI4-Lite response other than OKAY."""
    access = "write" if is_write else "read"
    name = {2: "SLVERR", 3: "DECERR"}.get(response, response)
    return DeviceError(f"unit {unit} answered a {access} from {address:#x} on with {name}")
