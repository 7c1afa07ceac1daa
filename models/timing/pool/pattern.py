"""What a run of row numbers means to the DRAM behind a pooling unit."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearmem.models.machine import Machine
from nearmem.models.machine.dram import BURST_BYTES
from nearmem.models.tables import Ints

_SAMPLE_ROWS = 2048
_WINDOW_ROWS = 32
_OVERTAKING_BURSTS = 16  # what an open page may serve ahead of an older read from another
_REORDERED_SHARE = 0.3  # of the reads in flight, how many wait long enough to share an activate


class Pattern(NamedTuple):
    """Fractions of the rows. `crowding` and `conflicts` are means over short windows."""

    misses: float
    """Rows that find their page closed."""
    crowding: float
    """Rows in the busiest bank group, whose bursts cannot follow each other at full rate."""
    conflicts: float
    """Misses in the busiest bank, which opens one page at a time."""
    hottest: float = 0
    """Rows in the bank that is busiest over the whole job."""
    switches: float = 0
    """Times that this bank changes its page, though it serves those of the open one first."""


@dataclass(frozen=True)
class Geometry:
    """Where a table's rows lie, and how the unit goes through them."""

    machine: Machine
    address: int
    row_bursts: int
    lane_cycles: int
    """The cycles for which one row occupies the lanes."""
    ways: int
    """The number of bags that are open at once."""
    state_bursts: int = 0
    """The bursts of optimizer state that lie between one row and the next."""

    @property
    def stride_bursts(self) -> int:
        return self.row_bursts + self.state_bursts

    @cached_property
    def banks(self) -> int:
        dram = self.machine.dram
        return dram.bank_groups * dram.banks_per_group * self.machine.pool.ranks_per_unit

    @property
    def rows_per_page(self) -> float:
        return self.machine.dram.page_bytes / (self.stride_bursts * BURST_BYTES)

    def activates(self, rows: int, pattern: Pattern) -> int:
        """A row that crosses the end of a page opens the next one too."""
        page_bursts = self.machine.dram.page_bytes // BURST_BYTES
        crossings = (
            max(self.row_bursts - math.gcd(self.stride_bursts, page_bursts), 0) / page_bursts
        )
        return round(rows * pattern.misses * (1 + crossings))

    def pattern(self, rows: Ints) -> Pattern:
        dram = self.machine.dram
        pages = (
            self.address + self._sample(rows) * (self.stride_bursts * BURST_BYTES)
        ) // dram.page_bytes
        banks = pages % self.banks
        reach = _REORDERED_SHARE * self.machine.pool.reads_in_flight / self.row_bursts
        missed = _misses(pages, banks, reach)
        rank_banks = dram.bank_groups * dram.banks_per_group
        groups = banks // rank_banks * dram.bank_groups + banks % dram.bank_groups
        hottest = pages[banks == np.bincount(banks).argmax()]
        windows = np.arange(len(pages)) // _WINDOW_ROWS * self.banks
        return Pattern(
            np.count_nonzero(missed) / len(missed),
            _busiest(windows + groups, None, self.banks),
            _busiest(windows + banks, missed, self.banks),
            len(hottest) / len(pages),
            _switches(hottest, max(_OVERTAKING_BURSTS // self.row_bursts, 1)) / len(pages),
        )

    def _sample(self, rows: Ints) -> NDArray[np.int64]:
        """A stretch from the middle of the job, in the order in which the ways take turns."""
        ways = min(self.ways, len(rows))
        run, turns = len(rows) // ways, _SAMPLE_ROWS // ways
        by_way = rows[: ways * run].reshape(ways, run)[:, max((run - turns) // 2, 0) :]
        return by_way[:, :turns].T.astype(np.int64).ravel()


def _misses(pages: NDArray[np.int64], banks: NDArray[np.int64], reach: float) -> NDArray[np.bool_]:
    """A page is open if its bank's last read was from it, or if one within `reach` was."""
    missed = np.ones(len(pages), np.bool_)
    by_bank = banks.astype(np.uint16).argsort(kind="stable")
    in_banks = pages[by_bank]
    missed[by_bank[1:]] = in_banks[1:] != in_banks[:-1]
    by_page = np.sort(pages * (2 * _SAMPLE_ROWS) + np.arange(len(pages)))
    missed[by_page[1:][by_page[1:] - by_page[:-1] <= reach] % (2 * _SAMPLE_ROWS)] = False
    return missed


def _switches(pages: NDArray[np.int64], stretch: int) -> int:
    """A bank opens each page once in a stretch of its reads, unless they are all from one."""
    if len(pages) < stretch:
        return 0
    stretches = np.sort(pages[: len(pages) // stretch * stretch].reshape(-1, stretch))
    changes = np.count_nonzero(stretches[:, 1:] != stretches[:, :-1])
    return int(changes + np.count_nonzero(stretches[:, 0] != stretches[:, -1]))


def _busiest(places: NDArray[np.int64], counted: NDArray[np.bool_] | None, count: int) -> float:
    """`places` are numbered through the windows, with `count` in each."""
    if len(places) <= _WINDOW_ROWS:
        return float(np.bincount(places, counted).max()) / _WINDOW_ROWS
    visits = np.bincount(places, counted, -(-len(places) // _WINDOW_ROWS) * count)
    return float(visits.reshape(-1, count).max(axis=1).sum() / max(len(places), _WINDOW_ROWS))
