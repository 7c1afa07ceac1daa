"""Measures this computer as the host."""

import platform
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil
from dask.system import cpu_count
from distributed.system import memory_limit
from scipy.stats import trim_mean

from nearmem.host_driver import progress
from nearmem.host_driver.data.limits import size_text
from nearmem.sims.bench.gathers import WIDTHS, Gathers, Point
from nearmem.sims.bench.hierarchy import fit_hierarchy
from nearmem.sims.bench.indices import host_kernels, index_rates
from nearmem.sims.bench.sgd import Sgd

_LEAST_TABLE_BITS, _LEAST_TOP_BITS, _MOST_TOP_BITS = 17, 26, 31
_NEAREST = Point(2**_LEAST_TABLE_BITS, 64)
_SHORT_BAG, _ALPHAS = 2, (0.7, 1.0, 1.25)
_ROUNDS, _LEAST_ROUNDS = 16, 2
_ROUNDS_APART, _REPEATS = 4, 4  # of the kernels on indices and of SGD
_ONE_THREAD_S, _ALL_THREADS_S = 25, 6
_QUIET_SHARE = 0.8
_SCALES = 0.8  # threads that each keep this share of one thread's rate have filled nothing


class Measurement(NamedTuple):
    cpu: str
    table_bytes: int
    """The largest table that was timed."""
    keys: dict[str, float]
    """Of the section `host`."""
    errors: list[float]
    """For each gather on one thread, fitted time / measured time − 1."""
    read_gb_per_s: float
    update_gb_per_s: float
    """These two are all threads' rates in memory. An updated byte counts once."""
    fills_memory: bool
    """Whether the memory limits those rates. Otherwise the threads do."""
    running_share: float
    """The share of the time in which the threads ran together. Other programs lower it."""

    @property
    def was_busy(self) -> bool:
        return self.running_share < _QUIET_SHARE


def measure_host(
    threads: int | None = None,
    table_bytes: int | None = None,
    rounds: int = _ROUNDS,
    meanwhile: Callable[[], object] = lambda: None,
) -> Measurement:
    """Uses no more `threads` than this process may, and by default as many. `meanwhile` is called
    after each round of gathers on one thread."""
    threads, table_bytes = min(threads or 1024, cpu_count()), table_bytes or largest_table_bytes()
    with progress.task("Compiling the kernels"):
        kernels, sgd = host_kernels(), Sgd(_REPEATS, seed=0)
    with progress.task(f"Filling a table of {size_text(table_bytes)}"):
        gathers = Gathers(kernels, table_bytes, threads)
    samples_ns, latencies_ns, rates = defaultdict[Point, list[float]](list), [], []
    with progress.task("Timing gathers and other work on one thread", rounds) as advance:
        for done in _rounds(rounds, _ONE_THREAD_S, lambda: (advance(1), meanwhile())):
            for point, own in _on_one_thread(gathers, table_bytes):
                samples_ns[point] += own
            latencies_ns.append(gathers.latency_ns())
            if done % _ROUNDS_APART == 0:
                rates.append(index_rates(kernels, _REPEATS) | sgd.rates())
        times_ns = {point: typical(own) for point, own in samples_ns.items()}
        fitted = fit_hierarchy(times_ns)
    keys = {key: typical([each[key] for each in rates]) for key in rates[0]} | fitted.keys
    keys["lines_in_flight"] = lines = max(round(typical(latencies_ns) / fitted.miss_ns), 1)
    keys["memory_latency_ns"] = lines * fitted.miss_ns
    keys["add_128b_ns"] = times_ns[_NEAREST] * 128 / _NEAREST.row_bytes
    with progress.task("Timing gathers and updates on all threads", rounds) as advance:
        turns = _rounds(rounds, _ALL_THREADS_S, lambda: advance(1))
        shared = _on_all_threads(gathers, table_bytes, keys, threads, turns)
    keys |= {"threads": threads, "memory_gib": memory_limit() / 2**30} | shared.keys
    errors, share = fitted.errors.tolist(), median(kernels.running_shares or [1])
    return Measurement(_cpu_name(), table_bytes, keys, errors, *shared[1:], share)


def typical(values: Sequence[float]) -> float:
    """The mean without the lowest and the highest fifth. A shared computer flips between speeds,
    so its best time is rare, and its median jumps from one speed to the other."""
    return float(trim_mean(values, 0.2))


def largest_table_bytes() -> int:
    """A power of two from 64 MiB to 2 GiB, within a quarter of the memory at hand."""
    at_hand = min(psutil.virtual_memory().available, memory_limit())
    return 1 << min(max((at_hand // 4).bit_length() - 1, _LEAST_TOP_BITS), _MOST_TOP_BITS)


def _rounds(count: int, most_s: float, after: Callable[[], object]) -> Iterator[int]:
    """Each round times every point, so a slow moment spoils none. A slow computer stops early."""
    spent_s = 0.0
    for done in range(count):
        if done >= _LEAST_ROUNDS and spent_s > most_s:
            return
        start_s = time.monotonic()
        yield done
        spent_s += time.monotonic() - start_s
        after()


def _on_one_thread(gathers: Gathers, top_bytes: int) -> Iterator[tuple[Point, list[float]]]:
    """One round's times of a look-up at each point."""
    gathers.move()
    for bits in range(_LEAST_TABLE_BITS, top_bytes.bit_length()):
        gathers.warm(2**bits)
        points = [Point(2**bits, width) for width in reversed(WIDTHS)]
        points += [each._replace(bag=_SHORT_BAG) for each in points if bits % 3 == 0]
        alpha = _ALPHAS[bits % len(_ALPHAS)]
        points += [Point(2**bits, width, alpha=alpha) for width in reversed(WIDTHS)]
        for point in points:
            yield point, gathers.samples_ns(point)


class _Shared(NamedTuple):
    keys: dict[str, float]
    read_gb_per_s: float
    update_gb_per_s: float
    fills_memory: bool


def _on_all_threads(
    gathers: Gathers, top_bytes: int, keys: dict[str, float], threads: int, rounds: Iterator[int]
) -> _Shared:
    """Narrow rows show how the cores scale, and wide ones what the cache and the memory give."""
    core_bytes, cache_bytes = keys["core_cache_kib"] * 2**10, keys["cache_mb"] * 2**20
    cached = Point(round(max(cache_bytes / 2, (core_bytes * cache_bytes) ** 0.5)), max(WIDTHS))
    narrow = [_NEAREST, cached._replace(width=16), Point(top_bytes, 16)]
    found = defaultdict[tuple[object, int], list[float]](list)
    for _ in rounds:
        for count in {1, threads}:
            for point in cached, *narrow:
                gathers.warm(min(point.table_bytes, round(cache_bytes)), count)
                time_ns = gathers.lookup_ns(point, count, 1 if point is cached else 4)
                found[point, count].append(point.row_bytes / time_ns)
            found["read", count].append(gathers.read_gb_per_s(count))
        found["update", threads].append(gathers.update_gb_per_s(threads))

    def gb_per_s(what: object) -> float:
        return typical(found[what, threads])

    def gain(what: object) -> float:
        return gb_per_s(what) / typical(found[what, 1])

    speedup = min(max(median(map(gain, narrow)), 1), threads)
    read, update = (gb_per_s(way) * (1 - cache_bytes / top_bytes) for way in ("read", "update"))
    cache_gb_per_s = gb_per_s(cached) * (1 - core_bytes / cached.table_bytes)
    if gain(cached) >= _SCALES * threads:
        cache_gb_per_s = max(cache_gb_per_s, speedup * keys["thread_gb_per_s"])
    own = {"parallel_speedup": speedup, "cache_gb_per_s": max(cache_gb_per_s, read)}
    return _Shared(own, read, update, gain("read") < _SCALES * threads)


def _cpu_name() -> str:
    text = path.read_text() if (path := Path("/proc/cpuinfo")).exists() else ""
    found = re.search(r"model name\s*: (.+)", text)
    return " ".join((found[1] if found else platform.processor() or platform.machine()).split())
