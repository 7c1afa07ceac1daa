"""The machine file for a measured computer."""

import math
import textwrap
from collections.abc import Collection, Iterator
from statistics import fmean

import tomlkit

from nearmem.host_driver.data.limits import size_text
from nearmem.models.machine import Machine, load_machine
from nearmem.models.machine.dram import MAX_RANKS, DramConfig
from nearmem.models.machine.files import FORMAT
from nearmem.models.machine.sides import host_side
from nearmem.models.text import flattened
from nearmem.sims.bench.host import Measurement

_CHANNELS = 1, 2, 4, 6, 8, 12, 16, 24, 32, 48, 64
_SHARE_OF_PEAK = 0.97  # that the DRAM's model reaches while another rank hides each refresh
_LINE = 98

_HOST = {
    "threads memory_gib": "The threads and the memory that this process may use.",
    "parallel_speedup": "How many times as fast as one thread all of them were. If you raise "
    "threads to describe a larger computer, also raise this and cache_gb_per_s.",
    "core_cache_kib core_gb_per_s": "The usable size of a core's own cache, and its rate.",
    "cache_mb thread_gb_per_s cache_gb_per_s": "The usable size of the last-level cache, and its "
    "rate for one thread and for all. A virtual machine gets only a share of the nominal size.",
    "memory_latency_ns lines_in_flight": "The latency of memory, and the misses that overlap.",
    "tlb_mib tlb_miss_ns walk_cache_mib walk_miss_ns": "The memory that the TLB and the cached "
    "page tables cover with this system's usual pages, and a row's further time beyond each.",
    "lookup_ns row_miss_ns bag_ns sum_128b_ns": "The time for each row, for each row from memory, "
    "for each bag, and for storing 128 B of its sum.",
    "held_row_ns held_128b_ns core_held_row_ns": "The further time of a hit that follows a miss.",
    "pack_ns count_ns sort_ns queue_op_ns": "One thread's time for its work on one index.",
    "add_128b_ns apply_128b_ns": "One thread's time to add 128 B, and to update them.",
    "dense_value_ns sparse_value_ns sample_ns": "One thread's time in SGD on a linear model.",
    "same_dram memory_efficiency write_efficiency": "The share of the DRAM's rate that the CPU "
    "gets in reads and in writes.",
}


def measured_machine(found: Measurement, base: Machine, given: Collection[str] = ()) -> Machine:
    """`base` with the measured host and a DRAM to match. The `given` keys keep their values."""
    return load_machine(base, _keys(found, base, given))


def measured_toml(found: Measurement, base: Machine, given: Collection[str] = ()) -> str:
    """That machine's measured keys, and those in which `base` differs from the default."""
    machine = load_machine(base, measured := _keys(found, base, given))
    values, defaults = (dict(flattened(each.model_dump())) for each in (machine, Machine()))
    if machine.host.same_dram:
        del values["host.memory_gb_per_s"]  # to name it would turn same_dram off
    groups = {about: [f"host.{key}" for key in keys.split()] for keys, about in _HOST.items()}
    groups[_about_dram(found, machine)] = ["dram.channels", "dram.ranks", "dram.rank_gib"]
    groups["The host's DRAM beside a CXL expander."] = ["cxl.host_channels", "cxl.host_ranks"]
    groups = {about: [key for key in keys if key in measured] for about, keys in groups.items()}
    groups["These are from the base machine or from --set, and were not measured."] = [
        key
        for key, value in values.items()
        if key not in measured and (key in given or value != defaults[key])
    ]

    lines = [line for text in _opening(found, machine) for line in _comment(text)]
    lines += [f"format = {FORMAT}", "", "# These keys were measured, or follow from what was."]
    names = ", ".join(f'"{key}"' for key in measured)
    lines += textwrap.wrap(f"measured = [{names}]", _LINE, subsequent_indent="  ")
    for section, _ in machine:
        own = []
        for about, keys in groups.items():
            if keys := [key for key in keys if key.startswith(f"{section}.")]:
                own += _comment(about)
                own += [tomlkit.dumps({k.partition(".")[2]: values[k]}).strip() for k in keys]
        lines += ["", f"[{section}]", *own] * bool(own)
    return "\n".join(lines) + "\n"


def doubts(found: Measurement, machine: Machine) -> Iterator[str]:
    """Sentences on what may make the measured `machine` differ from the computer."""
    if found.was_busy:
        yield (
            f"Other programs left the threads only {found.running_share:.0%} of the time, so the "
            "rates of all threads together may be too high. Measure again on an idle computer."
        )
    if found.read_gb_per_s > 1.05 * (most := _model_gb_per_s(host_side(machine).dram)):
        yield (
            f"The threads read {found.read_gb_per_s:.3g} GB/s, but the DRAM that was named gives "
            f"only {most:.3g}. Check its standard and its channels."
        )


def _keys(found: Measurement, base: Machine, given: Collection[str]) -> dict[str, object]:
    host, dram = base.host, _smallest_dram(found, base, given)
    most = _model_gb_per_s(dram)
    reading = min(found.read_gb_per_s / most, 1)
    if not found.fills_memory:
        reading = max(reading, host.memory_efficiency)
    writing = 1 / max(most / found.update_gb_per_s - 1 / reading, 1)
    if not found.fills_memory:
        writing = max(writing, host.write_efficiency)
    shares = {"memory_efficiency": max(reading, 0.01), "write_efficiency": max(writing, 0.01)}
    keys = {f"host.{key}": value for key, value in (found.keys | shares).items()}
    keys |= {"cxl.host_channels": dram.channels, "cxl.host_ranks": dram.ranks}
    if not base.cxl.enabled:  # otherwise `dram` is the expander's
        keys |= {"dram.channels": dram.channels, "dram.ranks": dram.ranks}
        keys["dram.rank_gib"] = found.keys["memory_gib"] / dram.ranks
    if "host.memory_gb_per_s" not in given:
        keys["host.same_dram"] = True
    return {
        key: value if isinstance(value, int) else float(f"{value:.3g}")
        for key, value in keys.items()
        if key not in given
    }


def _smallest_dram(found: Measurement, base: Machine, given: Collection[str]) -> DramConfig:
    """The fewest channels that carry the measured traffic, and on them the ranks that the memory
    fills, up to those of two modules."""
    side, prefix = host_side(base), "cxl.host_" if base.cxl.enabled else "dram."
    dram, per_unit = side.dram, side.pool.ranks_per_unit
    has_channels, has_ranks = (prefix + key in given for key in ("channels", "ranks"))
    needed = max(found.read_gb_per_s, 2 * found.update_gb_per_s)
    counts = [count for count in _CHANNELS if not has_ranks or dram.ranks % count == 0]
    for channels in [dram.channels] if has_channels else counts:
        filled = math.ceil(found.keys["memory_gib"] / dram.rank_gib / channels)
        each = min(filled, 4, MAX_RANKS // channels)
        ranks = dram.ranks if has_ranks else channels * math.ceil(each / per_unit) * per_unit
        smallest = dram.model_copy(update={"channels": channels, "ranks": ranks})
        if _model_gb_per_s(smallest) >= needed:
            break
    return smallest


def _model_gb_per_s(dram: DramConfig) -> float:
    """About what the DRAM's model gives for long rows. To run it, one would have to compile it."""
    refreshing = dram.t_rfc / dram.t_refi * (dram.ranks <= dram.channels)
    return dram.peak_gb_per_s * min(1 - refreshing, _SHARE_OF_PEAK)


def _opening(found: Measurement, machine: Machine) -> Iterator[str]:
    errors = [abs(error) for error in found.errors]
    yield f"Measured by `nearmem machine --measure` on: {found.cpu}"
    yield (
        f"The caches' sizes and costs are fitted to {len(errors)} gathers from tables of up to "
        f"{size_text(found.table_bytes)}, which they match within {fmean(errors):.0%} on average."
    )
    yield (
        "Not measured, and so still the base machine's: the DRAM's standard and timings, "
        "host.reaction_ns, host.barrier_ns, all energies and prices, the links and the devices."
    )
    yield from doubts(found, machine)


def _about_dram(found: Measurement, machine: Machine) -> str:
    dram = machine.dram
    limit = (
        "The memory limited them."
        if found.fills_memory
        else "The threads were the limit, so the real memory may have more channels."
    )
    return (
        f"All threads together read {found.read_gb_per_s:.3g} GB/s and updated "
        f"{found.update_gb_per_s:.3g} GB/s. {limit} A program cannot see the modules. Unless you "
        f"named them, these are the fewest channels of {dram.peak_gb_per_s / dram.channels:.3g} "
        f"GB/s ({dram.mt_per_s:g} MT/s) that carry that traffic, with ranks that hold the memory. "
        "The pooling units sit on these ranks, so CORRECT THEM: measure again with your own "
        "standard, channels and ranks, as in `nearmem machine ddr4-3200 --set dram.channels=2 "
        "--set dram.ranks=4 --measure`. A DDR5 module counts as two channels, and each of its "
        "ranks as two."
    )


def _comment(text: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(text, _LINE, break_on_hyphens=False)]
