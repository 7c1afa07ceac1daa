"""The host computer."""

from pydantic import Field

from nearmem.models.machine.section import Section


class HostConfig(Section):
    """The host CPU. Its work is charged from these figures, never from the wall clock."""

    threads: int = Field(56, ge=1, le=1024)
    """Threads that the driver may use."""
    parallel_speedup: float = Field(0, ge=0, le=1024)
    """How many times as fast as one thread all of them can be, for example where two share a core.
    At 0, each thread adds its full speed."""
    reaction_ns: float = Field(1000, ge=10, le=1e6)
    """Time from an interrupt to the driver's next action. Assumed."""
    same_dram: bool = True
    """Whether the CPU, the DMA engines and the pooling units all share the DRAM of the section
    dram. Otherwise the devices use a second, plain memory, of which only a bandwidth is known."""
    memory_gb_per_s: float = Field(150, ge=1e-3, le=1e15)
    """Bandwidth of that plain memory. Assumed. Setting it turns same_dram off."""
    memory_gib: float = Field(0, ge=0, le=1e9)
    """Capacity of host memory. A larger table is simulated all the same, with a remark. At 0 it
    is what the ranks hold under same_dram, and otherwise the 4 TiB that one socket can take."""
    cache_mb: float = Field(105, ge=0, le=4096)
    """Last-level cache."""
    core_cache_kib: float = Field(2048, ge=0, le=2**20)
    """Each core's own second-level cache. The training of a linear model counts it, and so do
    look-ups if core_gb_per_s is set."""
    core_gb_per_s: float = Field(60, ge=0, le=1e15)
    """Rate at which one thread pools rows from that cache. Assumed to be PyTorch's on an Ice Lake
    Xeon. At 0, it reads them at thread_gb_per_s, like those of the last level."""
    cache_gb_per_s: float = Field(560, ge=1e-3, le=1e15)
    """Rate at which all threads together can read the last-level cache. Assumed."""
    thread_gb_per_s: float = Field(11.3, ge=1e-3, le=1e15)
    """Rate at which one thread reads the last-level cache. A Xeon Platinum 8470's is 11.3
    (Kerncraft's machine file); any other value is assumed."""
    memory_latency_ns: float = Field(114, ge=0, le=1e6)
    """Time that a thread waits for one read from idle memory (Liu et al., ASPLOS 2025, "Melody").
    Assumed to hold for every kind of DRAM."""
    lines_in_flight: int = Field(16, ge=1, le=4096)
    """Misses of 64 B that one thread keeps in flight, so that each takes memory_latency_ns
    divided by this. Assumed: the fill buffers of a Golden Cove core's first-level cache."""
    memory_efficiency: float = Field(0.9, ge=0.01, le=1)
    """Share of an ideal controller's rate that the CPU's own memory controllers reach in reads."""
    write_efficiency: float = Field(0.68, ge=0.01, le=1)
    """The same share for writes."""
    lookup_ns: float = Field(0, ge=0, le=1e6)
    """One thread's time for each row that it looks up or updates, whatever the row's width. This
    and the next ten keys are 0 until `nearmem machine --measure` sets them."""
    row_miss_ns: float = Field(0, ge=0, le=1e6)
    """One thread's further time for a row that comes from memory, whatever its width."""
    held_row_ns: float = Field(0, ge=0, le=1e6)
    """One thread's further time for a cached row that follows closely on one from memory. Misses
    that are far apart overlap less than those that come together."""
    held_128b_ns: float = Field(0, ge=0, le=1e6)
    """The same for each 128 B of such a row."""
    core_held_row_ns: float = Field(0, ge=0, le=1e6)
    """The same for a row in the core's own cache that follows closely on one that is not."""
    bag_ns: float = Field(0, ge=0, le=1e6)
    """One thread's time for each bag that it pools, whatever the bag's size and width."""
    sum_128b_ns: float = Field(0, ge=0, le=1e6)
    """One thread's time to store 128 B of a bag's sum."""
    tlb_mib: float = Field(0, ge=0, le=2**14)
    """The memory whose pages a core's TLB holds."""
    tlb_miss_ns: float = Field(0, ge=0, le=1e6)
    """One thread's further time for a row whose page is not in the TLB."""
    walk_cache_mib: float = Field(0, ge=0, le=2**14)
    """The memory whose page tables stay in the caches, so that a miss in the TLB is quick."""
    walk_miss_ns: float = Field(0, ge=0, le=1e6)
    """One thread's further time for a row whose page table is not cached."""
    pack_ns: float = Field(2.3, ge=0, le=1e6)
    """One thread's time to put one index into a pooling unit's packet. This and the next eight
    were measured on Ice Lake Xeons. Assumed to hold for this CPU."""
    count_ns: float = Field(5.9, ge=0, le=1e6)
    """One thread's time to count one use of a row in a hash table, and to look up whether the row
    is hot or shared. Assumed to be as measured."""
    sort_ns: float = Field(5.3, ge=0, le=1e6)
    """One thread's time for each pair of row and bag in a radix sort of a batch. Assumed to be as
    measured."""
    add_128b_ns: float = Field(0.82, ge=0, le=1e6)
    """One thread's time to add 128 B of floats that are in its core's own caches. Assumed to be as
    measured."""
    apply_128b_ns: float = Field(2.5, ge=0, le=1e6)
    """One thread's time for the optimizer's arithmetic and store on 128 B of a row that is in its
    core's own caches. Assumed to be as measured for SGD."""
    queue_op_ns: float = Field(4.4, ge=0, le=1e6)
    """One thread's time for one operation on one key of the embedding scheduler's look-ahead or
    priority queue. Assumed to be as measured."""
    dense_value_ns: float = Field(0.08, ge=0, le=1e6)
    """One thread's time for both passes of SGD over one 16-bit value of a dense sample that is in
    its core's own caches. Assumed to be as measured."""
    sparse_value_ns: float = Field(0.67, ge=0, le=1e6)
    """The same for one non-zero of a sparse sample. Assumed to be as measured for one-hot data."""
    sample_ns: float = Field(9.7, ge=0, le=1e6)
    """One thread's further time for each sample: its margin, sigmoid and residual. Assumed to be
    as measured."""
    barrier_ns: float = Field(1000, ge=0, le=1e6)
    """Time for all threads to pass a barrier. Assumed: a tree of about ten transfers of a cache
    line between cores."""
    price_usd: float = Field(0, ge=0, le=1e9)
    """Price of the box with its memory, and without devices or pooling units. At 0, `plan` works
    it out from the next key and dram.gib_price_usd, and `embed` counts only what is added to the
    box, as the Frugal paper does."""
    thread_price_usd: float = Field(250, gt=0, le=1e9)
    """Price of the CPU, the board and the case, for each thread. Assumed."""

    @property
    def speedup(self) -> float:
        """How many times as fast as one thread all the threads are together."""
        return min(self.threads, max(self.parallel_speedup, 1) if self.parallel_speedup else 1024)
