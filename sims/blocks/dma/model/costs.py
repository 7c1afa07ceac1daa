"""How long one descriptor holds each part of the machine."""

import math
from typing import NamedTuple

from nearmem.hdl.dma.interface import (
    COMPLETION,
    DESCRIPTOR,
    INDEX_BLOCK_BYTES,
    PAGE_BYTES,
    SHORT_TAGS,
)
from nearmem.host_driver.blocks.dma.api import HOST, Rows, Transfer
from nearmem.models.machine import Machine
from nearmem.models.timing.dma import link
from nearmem.models.units import PS_PER_NS, period_ps
from nearmem.sims.blocks.dma.model.fit import Delays
from nearmem.sims.system.memory.controllers import main_rates


class Cost(NamedTuple):
    requests: float
    engine_ps: float
    """On a link of endless bandwidth: its cycles, or the round trips that its windows need."""
    following_ps: float
    """The same, if the descriptor before it has left those windows full."""
    up_ps: float
    """On the wire from the device."""
    down_ps: float
    peer_ps: float
    """On the wire of a peer that it writes to or reads from."""
    host_ps: float
    """The time for which it takes all of host memory's bandwidth."""
    in_flight: float
    """The share of its requests that can be between the engine and their target at once."""
    fetches: int
    """Trips to the host before its first row: for itself, and for an index list."""
    lead_ps: float
    """The time that it takes besides, if nothing is in its way."""


class Costs:
    def __init__(self, machine: Machine, delays: tuple[Delays, Delays]) -> None:
        self._dma, self._pcie, self._delays = machine.dma, machine.pcie, delays
        self._cycle_ps = period_ps(machine.dma.clock_mhz)
        self._byte_ps = link.ps_per_byte(machine.pcie)
        self._rates = main_rates(machine)
        self.trip_ps = machine.pcie.latency_ns * PS_PER_NS

    def of(self, transfer: Transfer) -> Cost:
        dma, pcie, delays = self._dma, self._pcie, self._delays[transfer.is_write]
        rows, row_bytes, beat_bytes = transfer.far.count, transfer.far.row_bytes, dma.data_bits // 8
        far, near = _alignment(transfer.far), _alignment(transfer.near)
        limit: int = pcie.max_payload_bytes if transfer.is_write else pcie.max_read_bytes
        limit = min(limit, dma.largest_request_bytes) - 4 * (far < 4)
        parts = -(-row_bytes // limit)
        # A page's edge costs a request, unless a part ends there anyway.
        edges = sum(max(row_bytes - a, 0) * max(1 - a / limit, 0) for a in (far, near)) / PAGE_BYTES
        requests = max(rows * (parts + edges), 1)
        payload = rows * _touched(row_bytes, parts, far, 4) * 4
        blocks = rows * _touched(row_bytes, parts, far, link.BLOCK_BYTES)
        lists = transfer.index_bytes // INDEX_BLOCK_BYTES
        from_host = lists * (transfer.index_address is None)

        up: float = (from_host + 2) * link.REQUEST_OVERHEAD_BYTES + COMPLETION.size_bytes
        up += requests * link.REQUEST_OVERHEAD_BYTES
        down: float = (from_host + 1) * link.COMPLETION_OVERHEAD_BYTES + DESCRIPTOR.size_bytes
        down += from_host * INDEX_BLOCK_BYTES
        if transfer.is_write:
            up += payload
            peer = payload + requests * link.REQUEST_OVERHEAD_BYTES
            # A part that starts within a beat of device memory takes a cycle to be aligned.
            beats = rows * (-(-row_bytes // beat_bytes) + parts * max(1 - near / beat_bytes, 0))
            beats += (lists - from_host) * INDEX_BLOCK_BYTES / beat_bytes
            credits = min(
                pcie.header_credits, pcie.posted_credit_bytes / max(payload / requests, 16)
            )
            window, trip_ps = self._write_window(credits, delays)
            # Its completion record needs a credit too, so it waits for every full window.
            least_ps = requests // credits * self.trip_ps
        else:
            answers = max(requests, rows * (-(-row_bytes // pcie.max_payload_bytes) + edges))
            down += (peer := payload + answers * link.COMPLETION_OVERHEAD_BYTES)
            beats = rows * _touched(row_bytes, parts, near, beat_bytes)
            beats += from_host * INDEX_BLOCK_BYTES / beat_bytes
            window = self._read_window((blocks + from_host) / (requests + from_host))
            window *= requests / (requests + from_host)
            trip_ps = delays.host_trip_ps + self.trip_ps * (transfer.far.place != HOST)
            least_ps = 0

        list_trip_ps = delays.host_trip_ps if from_host else delays.device_trip_ps
        cycles_ps = max(beats, requests) * self._cycle_ps + delays.next_descriptor_ps
        trips = (requests / window, trip_ps), (lists / dma.index_blocks, list_trip_ps)
        line_ps = self._rates.line_ps
        rows_ps = max(blocks * line_ps[transfer.is_write], requests * self._rates.activate_ps)
        return Cost(
            requests=requests,
            engine_ps=max(
                cycles_ps, least_ps, *((count - 1) * each_ps for count, each_ps in trips)
            ),
            following_ps=max(cycles_ps, *(count * each_ps for count, each_ps in trips)),
            up_ps=up * self._byte_ps,
            down_ps=down * self._byte_ps,
            peer_ps=peer * self._byte_ps,
            host_ps=rows_ps * (transfer.far.place == HOST) + (from_host + 2) * line_ps[False],
            in_flight=min(window / requests, 1),
            fetches=1 + (from_host > 0),
            lead_ps=delays.descriptor_ps
            - delays.next_descriptor_ps
            + list_trip_ps * (lists > 0)
            + self.trip_ps * (transfer.far.place != HOST and not transfer.is_write),
        )

    def _read_window(self, blocks_each: float) -> float:
        pcie = self._pcie
        longest = min(pcie.max_read_bytes, self._dma.largest_request_bytes)
        room = (pcie.completion_buffer_bytes - longest) // link.BLOCK_BYTES - 1
        tags = self._dma.tags if pcie.extended_tags else min(self._dma.tags, SHORT_TAGS)
        return min(tags, pcie.header_credits, max(room, 0) // max(blocks_each, 1) + 1)

    def _write_window(self, credits: float, delays: Delays) -> tuple[float, float]:
        """The number of writes in flight, and their round trip. Either the link's credits or the
        bursts from device memory limit them, whichever allows the lower rate."""
        windows = (credits, self.trip_ps), (self._dma.device_bursts, delays.device_trip_ps)
        return max(windows, key=lambda window: window[1] / window[0])


def _alignment(rows: Rows) -> int:
    """The largest power of two, up to a page, that divides every row's address."""
    is_one_place = rows.count == 1 and rows.index is None
    return math.gcd(rows.address, 0 if is_one_place else rows.pitch_bytes, PAGE_BYTES)


def _touched(row_bytes: int, parts: int, alignment: int, unit_bytes: int) -> float:
    """The aligned units that a row's parts touch, on average."""
    if alignment >= unit_bytes:
        return -(-row_bytes // unit_bytes)
    return (row_bytes + parts * (unit_bytes - alignment)) / unit_bytes
