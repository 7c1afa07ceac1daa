"""Does pooling near memory help this trace, and from what bag size would it?"""

import bisect
from collections.abc import Iterator, Sequence

from nearmem.host_driver.pooling.demand import Demand, batch_ps
from nearmem.host_driver.pooling.layout import Layout
from nearmem.host_driver.pooling.placement import fits, fullest_bytes
from nearmem.models.machine import Machine
from nearmem.sims.experiments.pool.serving import Arrivals
from nearmem.sims.experiments.pool.settings import PoolJob
from nearmem.sims.report.quantities import scaled
from nearmem.sims.report.verdicts import engine_error, p99_error, pace, speed
from nearmem.sims.result import Run

_BAG_SIZES = range(1, 4097)
_ENOUGH_FOR_P99 = 100
_ENOUGH_TO_LEARN = 16  # batches


def break_even_bag(
    demands: Sequence[Demand], layouts: Sequence[Layout], machine: Machine, speedup: float
) -> int | None:
    """The least bag size at which near-memory would be no slower, or None if there is none.

    The same look-ups are cut into bags of another size. That changes nothing for the host, and
    near memory mostly how many rows cross the channel; the measured time is scaled to match.
    """
    allowed_ps = batch_ps(demands, layouts, machine) * speedup
    # With few bags in a batch the adders wait, so the time need not fall all the way.
    sizes = (1 << bits for bits in range(_BAG_SIZES[-1].bit_length()))

    def is_enough(size: int) -> bool:
        return batch_ps(demands, layouts, machine, size) <= allowed_ps

    if (enough := next(filter(is_enough, sizes), None)) is None:
        return None
    return _BAG_SIZES[bisect.bisect_left(_BAG_SIZES, True, enough // 2, enough, key=is_enough)]


def add_errors(runs: Sequence[Run], engine: str, arrivals: Arrivals | None, doubts: bool) -> None:
    """`doubts` tells whether a model ran outside the range in which it was checked."""
    error = engine_error("pool", engine, is_checked=not doubts)
    for run in runs:
        run.time_error = (
            p99_error(error, run.metrics, len(arrivals.times_ps)) if arrivals else error
        )


def verdict(
    host: Run,
    near: Run,
    job: PoolJob,
    layouts: Sequence[Layout],
    machine: Machine,
    trial_speedup: float | None,
    *,
    has_break_even: bool,
) -> str:
    """`trial_speedup` is what the units alone would have gained, if `auto` chose otherwise."""
    share = near.metrics.get("host_share")
    sentences = [*(_under_load(host, near, job.qps) if job.qps else _outcome(host, near))]
    subject = "It"
    if trial_speedup and not any(layout.units for layout in layouts):
        instead = (
            "Near-memory pooling does not pay here, so every table stays with the host. By the "
            f"model, --placement units would be {speed(1, trial_speedup, 'the host')}"
            + ", which is within the model's error" * (trial_speedup > 1)
            + "."
        )
        sentences = [instead, *sentences * bool(job.qps)]
    elif share is not None:
        subject = "Without the host's help, it"
        sentences.append(f"The host itself serves {share:.0%} of its look-ups.")
    if has_break_even:
        sentences.append(_bag_sizes(near, subject))
    if near.engine == "board":
        sentences.append("The board's time is that of its block RAM; the host's is that of DRAM.")
    return " ".join([*sentences, *capacity_note(layouts, machine)])


def remarks(job: PoolJob, demands: Sequence[Demand], arrivals: Arrivals | None) -> Iterator[str]:
    shapes = [demand.shape for demand in demands]
    if job.train and not demands[0].in_unit:
        yield f"The units lack {job.rule.name}, so the host reads and rewrites each changed row."
    if job.placement == "column" and any(shape.state_size % shape.dim for shape in shapes):
        yield f"The state of {job.rule.name} belongs to a whole row, so the tables stay whole."
    if job.placement == "hybrid" and demands[0].batches < _ENOUGH_TO_LEARN:
        yield (
            "hybrid learns the hot rows from earlier batches, and this trace has few. A longer "
            "trace or a smaller --batch may favour it."
        )
    if arrivals and (count := len(arrivals.times_ps)) < _ENOUGH_FOR_P99:
        yield (
            f"The measured requests number only {count}, so p99 is the slowest of them. A request "
            "is one batch; a longer trace or a smaller --batch gives more."
        )


def cold_start(host: Run, machine: Machine) -> Iterator[str]:
    """A sentence if rows recur, and much of the host's reading went to fill its empty cache."""
    fetched_mb = (host.counters["fetched_bytes"] or 0) / 2**20
    if (host.metrics["cache_hit_rate"] or 0) >= 0.05 and fetched_mb < machine.host.cache_mb:
        yield (
            "Nothing is known of the look-ups before this trace, so the host's cache began empty. "
            "It never filled, and a longer trace may favour the host."
        )


def capacity_note(layouts: Sequence[Layout], machine: Machine) -> list[str]:
    """A sentence if the tables would not fit their ranks, or else none."""
    if fits(layouts, machine):
        return []
    held_bytes = fullest_bytes(layouts)
    rank_gib, stated_gib = held_bytes / machine.pool.ranks_per_unit / 2**30, machine.dram.rank_gib
    return [f"This assumes ranks of {rank_gib:,.1f} GiB, more than dram.rank_gib ({stated_gib:g})."]


def _outcome(host: Run, near: Run) -> Iterator[str]:
    assert host.link_bytes is not None and near.link_bytes is not None
    ours, theirs = scaled(near.link_bytes, "B"), scaled(host.link_bytes, "B")
    moved = f"{ours} over the channel against {theirs}"
    if (crossed_bytes := near.counters.get("crossed_bytes")) is not None:
        moved = f"{scaled(crossed_bytes, 'B')} over the link, where the host alone moves {theirs}"
    yield f"Near-memory pooling is {pace(near, host, 'the host')}, and moves {moved}."


def _under_load(host: Run, near: Run, qps: float) -> Iterator[str]:
    ours_s, theirs_s = near.metrics["p99_s"] or 0, host.metrics["p99_s"] or 0
    yield (
        f"At {qps:,.10g} requests a second, near-memory pooling answers at p99 "
        f"{pace(near, host, 'the host', 'p99_s')}: "
        f"{scaled(ours_s, 's')} against {scaled(theirs_s, 's')}."
    )
    for run, side in ((host, "The host"), (near, "Near-memory pooling")):
        if (most := run.metrics["max_qps"] or 0) <= qps:
            yield (
                f"{side} cannot keep up: it serves about {float(f'{most:.3g}'):,.10g} a second, "
                "so its queue and its latency grow for as long as the trace lasts."
            )


def _bag_sizes(near: Run, subject: str) -> str:
    if (size := near.metrics["break_even_bag"]) is None:
        return f"{subject} would not break even with these look-ups in bags of any size."
    rows, mean = "1 row" if size == 1 else f"{size} rows", near.metrics["mean_bag"]
    return f"{subject} breaks even at {rows} a bag; this trace averages {mean:.3g}."
