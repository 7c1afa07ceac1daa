"""What the write port shows only to a memory that holds back."""

from amaranth.sim import Simulator

from nearmem.hdl.pool.memory_port import WritePort
from nearmem.hdl.pool.streams import Shapes
from nearmem.models.machine.pool import PoolConfig


def simulate(port, bench):
    simulator = Simulator(port)
    simulator.add_clock(1e-6)
    simulator.add_testbench(bench)
    simulator.run()


def test_no_more_writes_are_sent_than_the_port_can_count():
    writer, sent = WritePort(Shapes(PoolConfig(reads_in_flight=4))), []

    async def count_writes(context, cycles):
        sent.append(0)
        for _ in range(cycles):
            sent[-1] += context.get(writer.aw.valid)
            await context.tick()

    async def bench(context):
        for pin in writer.beats.valid, writer.aw.ready, writer.w.ready:
            context.set(pin, 1)
        await count_writes(context, 600)
        context.set(writer.b.valid, 1)
        await context.tick()
        context.set(writer.b.valid, 0)
        await count_writes(context, 20)

    simulate(writer, bench)
    assert sent == [255, 1]


def test_an_address_stays_on_offer_while_its_burst_pauses():
    port, offers = WritePort(Shapes(PoolConfig(lanes=4))), []

    async def bench(context):
        context.set(port.w.ready, 1)
        for is_valid, burst in (1, 5), (0, 9), (0, 0):
            context.set(port.beats.valid, is_valid)
            context.set(port.beats.burst, burst)
            offers.append((context.get(port.aw.valid), context.get(port.aw.addr)))
            await context.tick()

    simulate(port, bench)
    assert offers == [(1, 5 * 64)] * 3
