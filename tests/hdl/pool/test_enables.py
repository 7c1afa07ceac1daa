"""A unit that has nothing to work on reads no memory, and loads no register of its datapath."""

from collections import Counter
from random import Random

from amaranth.hdl import Fragment
from amaranth.sim import Simulator

from nearmem.hdl.pool.interface import Operation, RowFormat
from nearmem.hdl.pool.top import Pool
from nearmem.models.machine.pool import PoolConfig
from tests.hdl.parts import Parts
from tests.hdl.pool import packets

CONFIG = PoolConfig(lanes=2, reads_in_flight=32, cache_kib=1, gradient_kib=1)
BEAT_BYTES, BURST_BEATS = 8, 8
ROW_BEATS = 2 * BURST_BEATS


class Bench(Parts):
    """A unit whose memory answers with zeros, and only when it is told to."""

    def __init__(self):
        self.unit = Pool(CONFIG)
        super().__init__(Fragment.get(self.unit, None))
        self.read_enables = {
            path: port.en
            for path, memory in self.memories.items()
            for port in memory.read_ports
            if port.domain == "sync"
        }
        self.reads, self.writes = Counter(), Counter()
        self.owed_beats, self.random = 0, Random(0)

    async def tick(self, context):
        axi = self.unit.m_axi
        self.reads.update(path for path, each in self.read_enables.items() if context.get(each))
        self.writes.update(
            path for path, each in self.memories.items() if context.get(each.write_ports[0].en)
        )
        self.owed_beats += BURST_BEATS * context.get(axi.ar.valid)
        has_written = context.get(axi.w.valid) and context.get(axi.w.last)
        await context.tick()
        context.set(axi.b.valid, has_written)

    async def wait(self, context, cycles):
        for _ in range(cycles):
            await self.tick(context)

    async def finish(self, context):
        for _ in range(400):
            if context.get(self.unit.idle):
                return
            await self.tick(context)
        raise AssertionError("the unit is still busy")

    async def send(self, context, packet):
        command = self.unit.command
        context.set(command.valid, 1)
        for start in range(0, len(packet), BEAT_BYTES):
            data = int.from_bytes(packet[start : start + BEAT_BYTES], "little")
            context.set(command.payload, {"data": data, "last": start + BEAT_BYTES == len(packet)})
            await self.tick(context)
        context.set(command.valid, 0)

    async def answer(self, context, beats):
        r = self.unit.m_axi.r
        context.set(r.valid, 1)
        for _ in range(beats):
            self.owed_beats -= 1
            context.set(r.last, self.owed_beats % BURST_BEATS == 0)
            await self.tick(context)
        context.set(r.valid, 0)

    async def used(self, context):
        """The memories that are read in the next cycle, and the registers that are loaded. Each
        register gets a random value first, so that a load of the value that it had shows too."""
        before = {name: context.get(each) for name, each in self.registers.items()}
        scrambled, reads = {}, self.reads.copy()
        for name, register in self.registers.items():
            context.set(register, self.random.getrandbits(len(register)))
            scrambled[name] = context.get(register)
        await self.tick(context)
        loaded = [name for name, e in self.registers.items() if context.get(e) != scrambled[name]]
        for name, register in self.registers.items():
            context.set(register, before[name])
        return [*(self.reads - reads), *loaded]

    def run(self, steps):
        async def testbench(context):
            axi = self.unit.m_axi
            for port in axi.ar, axi.aw, axi.w, self.unit.result:
                context.set(port.ready, 1)
            await steps(context)

        simulator = Simulator(self.fragment)
        simulator.add_clock(1e-9)
        simulator.add_testbench(testbench)
        simulator.run()


def test_an_idle_or_stalled_unit_uses_nothing_and_a_busy_one_reads_each_word_once():
    bench = Bench()
    adagrad = {"operation": Operation.ADAGRAD, "state_bursts": 1, "dim": packets.DIM}
    # The first look-up fills the cache, and the second is served from it.
    commands = [packets.update(packets.bag(0, 1), **adagrad), *[packets.lookup(packets.bag(2))] * 2]
    # Rows of int8 come faster than the lanes take them, and so wait in the read port.
    commands += [packets.lookup(packets.bag(3), format=RowFormat.INT8)]

    async def steps(context):
        for command in commands:
            assert not await bench.used(context)
            await bench.send(context, command)
            await bench.wait(context, 60)
            if bench.owed_beats:
                await bench.answer(context, 5)
                await bench.wait(context, 60)
                assert not await bench.used(context)  # the rest of the row has yet to come
                await bench.answer(context, bench.owed_beats)
            await bench.finish(context)
        assert not await bench.used(context)
        check_reads(bench)

        # This comes last, because it spoils a command that is under way.
        await bench.send(context, packets.lookup(packets.bag(5)))
        await bench.wait(context, 30)
        await bench.answer(context, ROW_BEATS)
        busy = {"accumulator.lane1.x", "accumulator.lane1.fma.product", "accumulator.factor2"}
        assert busy <= set(await bench.used(context))

    bench.run(steps)


def check_reads(bench):
    # A bag's first row needs no sums, so only the squares and int8's second pass read them.
    assert bench.reads["accumulator.sums"] == 2 * ROW_BEATS
    once = ["adagrad.held.first", "adagrad.held.second", "gradients.lines.data"]
    assert {name: bench.reads[name] for name in once} == dict.fromkeys(once, ROW_BEATS)
    assert [bench.reads[f"cache.lines.data.bank{n}"] for n in range(4)] == [ROW_BEATS // 4] * 4
    assert bench.reads["read_port.data"] == bench.writes["read_port.data"] > 0
    assert not bench.reads["cache.lines.marks"]
