"""What the writer shows only to a memory that holds back its responses."""

from amaranth.sim import Simulator

from nearmem.hdl.pool.memory_port import Writer
from nearmem.hdl.pool.streams import Shapes
from nearmem.models.machine.pool import PoolConfig


def test_no_more_writes_are_sent_than_the_writer_can_count():
    writer, sent = Writer(Shapes(PoolConfig(reads_in_flight=4))), []

    async def count_writes(context, cycles):
        sent.append(0)
        for _ in range(cycles):
            sent[-1] += context.get(writer.aw.valid)
            await context.tick()

    async def bench(context):
        for pin in writer.writes.valid, writer.beats.valid, writer.aw.ready, writer.w.ready:
            context.set(pin, 1)
        await count_writes(context, 600)
        context.set(writer.b.valid, 1)
        await context.tick()
        context.set(writer.b.valid, 0)
        await count_writes(context, 20)

    simulator = Simulator(writer)
    simulator.add_clock(1e-6)
    simulator.add_testbench(bench)
    simulator.run()
    assert sent == [255, 1]
