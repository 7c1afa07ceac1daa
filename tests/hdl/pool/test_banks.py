"""The cache while its reads keep one bank busy, so that the stores to that bank pile up."""

import pytest

from nearmem.hdl.pool.cache import Cache
from nearmem.hdl.pool.interface import Operation
from nearmem.hdl.pool.streams import Shapes
from nearmem.models.machine.pool import PoolConfig
from tests.hdl.pool.test_writer import simulate

OLD, NEW = 1000, 2000


async def command(context, cache, operation, bursts):
    """Reads these bursts, and in an update writes each as soon as it has come. Memory holds OLD
    and the burst's number. Returns what was read, what went to memory, and the writes' waits."""
    reads, writes, passed = cache.reads, cache.writes, cache.passed
    is_update, asked, written, waits = operation == Operation.UPDATE, 0, 0, 0
    missed, answers, in_memory = [], [], []
    context.set(cache.header.operation, operation)
    for cycle in range(50):
        context.set(cache.start, cycle == 0)
        context.set(reads.valid, cycle > 3 and asked < len(bursts))
        context.set(reads.burst, bursts[asked % len(bursts)])
        context.set(reads.rewrite, is_update)
        context.set(reads.fill, 1)
        context.set(cache.fetched.valid, bool(missed))
        context.set(cache.fetched.data, OLD + sum(missed[:1]))
        context.set(writes.valid, is_update and written < len(answers))
        context.set(writes.burst, bursts[written % len(bursts)])
        context.set(writes.data, NEW + bursts[written % len(bursts)])

        asked += context.get(reads.valid & reads.ready)
        written += context.get(writes.valid & writes.ready)
        waits += context.get(writes.valid & ~writes.ready)
        missed = missed[context.get(cache.fetched.ready) :]
        missed += [context.get(cache.misses.burst)] * context.get(cache.misses.valid)
        answers += [context.get(cache.beats.data)] * context.get(cache.beats.valid)
        in_memory += [context.get(passed.data)] * context.get(passed.valid)
        await context.tick()
    return answers, in_memory, waits


@pytest.mark.parametrize(("stride", "must_wait"), [(1, False), (2, False), (4, True)])
def test_a_write_waits_only_for_a_full_queue_and_is_not_lost(stride, must_wait):
    cache = Cache(Shapes(PoolConfig(cache_kib=4, reads_in_flight=16)))
    bursts = [1 + stride * row for row in range(16)]
    old, new = ([first + burst for burst in bursts] for first in (OLD, NEW))

    async def bench(context):
        for port in cache.misses, cache.beats, cache.passed:
            context.set(port.ready, 1)
        assert await command(context, cache, Operation.SUM, bursts) == (old, [], 0)
        *data, waits = await command(context, cache, Operation.UPDATE, bursts)
        assert (*data, waits > 0) == (old, new, must_wait)
        assert await command(context, cache, Operation.SUM, bursts) == (new, [], 0)

    simulate(cache, bench)
