"""How much memory the gradient buffer and the cache add to a unit."""

from amaranth.hdl import Fragment
from amaranth.lib.memory import Memory

from nearmem.hdl.pool.top import Pool
from nearmem.models.machine.pool import PoolConfig

KIB_BITS = 8 * 1024


def memory_bits(fragment):
    own = (each for each in fragment.origins or () if isinstance(each, Memory))
    bits = sum(each.depth * len(each.data[0]) for each in own)
    return bits + sum(memory_bits(part) for part, *_ in fragment.subfragments)


def test_the_default_unit_has_at_most_a_mebibyte_more():
    full, bare = PoolConfig(), PoolConfig(gradient_kib=0, cache_kib=0)
    with_both, without = (memory_bits(Fragment.get(Pool(each), None)) for each in (full, bare))
    print(f"{with_both:,} bits of memory, and {without:,} without the two")
    assert full.gradient_kib + full.cache_kib < (with_both - without) / KIB_BITS <= 1024
