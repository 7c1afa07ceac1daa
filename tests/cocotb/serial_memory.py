"""The least that an AXI interconnect may offer: one transaction at a time."""

import cocotb
from cocotb.triggers import RisingEdge
from cocotbext.axi.sparse_memory import SparseMemory

PREFERENCES = ("reads", "writes")


class SerialMemory:
    """Serves `m_axi` of `dut`. It takes no address until the last transaction has ended, and when
    both kinds wait, it takes the kind that it `prefers`. It takes no write data before its address.

    `bytes` has `read(address, length)` and `write(address, data)`, so it can be a Bus's space.
    `contests` counts the times that a read and a write both waited.
    """

    def __init__(self, dut, prefers, memory=None):
        assert prefers in PREFERENCES
        self.bytes = memory or SparseMemory(1 << len(dut.m_axi_araddr))
        self.contests = 0
        self._dut, self._prefers, self._beat_bytes = dut, prefers, len(dut.m_axi_rdata) // 8
        cocotb.start_soon(self._serve())

    def _pin(self, name):
        return getattr(self._dut, f"m_axi_{name}")

    def _drive(self, **values):
        for name, value in values.items():
            self._pin(name).value = value

    async def _serve(self):
        self._drive(rid=0, rresp=0, rdata=0, rlast=0, bid=0, bresp=0)
        while True:
            self._drive(arready=0, awready=0, wready=0, rvalid=0, bvalid=0)
            try:
                await self._edge()
                reads, writes = self._pin("arvalid").value == 1, self._pin("awvalid").value == 1
                self.contests += reads and writes
                if reads and not (writes and self._prefers == "writes"):
                    await self._read()
                elif writes:
                    await self._write()
            except _InReset:
                continue

    async def _edge(self):
        await RisingEdge(self._dut.clk)
        if self._dut.rst.value != 0:
            raise _InReset

    async def _transfer(self, ours, theirs):
        """Raises our side of a handshake until the other side is high too."""
        self._drive(**{ours: 1})
        await self._edge()
        while not self._pin(theirs).value:
            await self._edge()
        self._drive(**{ours: 0})

    async def _beat_addresses(self, channel):
        await self._transfer(f"{channel}ready", f"{channel}valid")
        address, length, size, burst = (
            int(self._pin(channel + name).value) for name in ("addr", "len", "size", "burst")
        )
        assert (1 << size, burst) == (self._beat_bytes, 1), "not a full, incrementing burst"
        first = address - address % self._beat_bytes
        return range(first, first + (length + 1) * self._beat_bytes, self._beat_bytes)

    async def _read(self):
        addresses = await self._beat_addresses("ar")
        for address in addresses:
            data = int.from_bytes(self.bytes.read(address, self._beat_bytes), "little")
            self._drive(rdata=data, rlast=address == addresses[-1])
            await self._transfer("rvalid", "rready")

    async def _write(self):
        addresses = await self._beat_addresses("aw")
        for address in addresses:
            await self._transfer("wready", "wvalid")
            assert bool(self._pin("wlast").value) == (address == addresses[-1])
            strobes = int(self._pin("wstrb").value)
            new = int(self._pin("wdata").value).to_bytes(self._beat_bytes, "little")
            old = self.bytes.read(address, self._beat_bytes)
            merged = bytes((new if strobes >> n & 1 else old)[n] for n in range(self._beat_bytes))
            self.bytes.write(address, merged)
        await self._transfer("bvalid", "bready")


class _InReset(Exception):
    """Ends the transaction that is under way."""
