"""The keys of a machine description that can change no figure of a command, and why.

A key that no rule here matches counts as used. The tests change every key that a rule does match.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from nearmem.models.machine import Machine
from nearmem.models.text import flattened
from nearmem.sims.result import Result

# A pattern matches the start of a key's dotted name.
_PARTS = {
    "DPUs": r"dpu\.|energy.dpu_",
    "pooling units": r"pool\.(?!ranks_per_unit)|energy.pool_|host.pack_ns",
    "PCIe links": r"dma\.|pcie\.|energy.pcie_",
    "GPUs": r"device\.|energy.gpu_|(host|pool|cxl|card).price_usd|dram.gib_price|host.queue_op_ns",
}
_ON_DPUS = ("linear", "kernel", "upmem", "bench dpu")
_DRAM_INSIDE = r"dram\.(bank|row_command|cl|cwl|t_(?!rfc|refi)|read_queue|write_buffer)"
_LOOKUPS = "host.(core_gb|core_held|held_|lookup_ns|row_miss_ns|bag_ns|sum_128b_ns|tlb_|walk_)"
_MOST_NAMED = 4


def name_unused_keys(result: Result, machine: Machine) -> Result:
    """Adds a remark on each key that the user set in vain."""
    result.remarks += unused_remarks(machine, result.command, result.config)
    return result


def unused_remarks(machine: Machine, command: str, config: Mapping[str, Any]) -> Iterator[str]:
    found: dict[str, list[str]] = {}
    host, changed = machine.host, machine.given_keys - machine.measured_keys
    for key, reason in unused_keys(machine, command, config).items():
        if key in changed:
            found.setdefault(reason, []).append(key)
    for reason, keys in found.items():
        if len(keys) > _MOST_NAMED + 1:
            keys[_MOST_NAMED:] = [f"{len(keys) - _MOST_NAMED} more keys"]
        *first, last = keys
        subject = f"{', '.join(first)} and {last} have" if first else f"{last} has"
        yield f"{subject} no effect, since {reason}."
    is_capped = "host.parallel_speedup" in machine.measured_keys and host.threads > host.speedup + 1
    if is_capped and "host.threads" in changed:
        yield (
            f"The {host.threads} threads are only {host.speedup:g} times as fast as one, since "
            "host.parallel_speedup limits them to what was measured."
        )


def unused_keys(machine: Machine, command: str, config: Mapping[str, Any]) -> dict[str, str]:
    """`config` is the result's. Each key gets the first reason that applies."""
    keys, found = dict(flattened(machine.model_dump())), dict[str, str]()
    for pattern, applies, reason in _rules(machine, command, config):
        found = {key: reason for key in keys if applies and re.match(pattern, key)} | found
    return {key: found[key] for key in keys if key in found}


def _rules(
    machine: Machine, command: str, config: Mapping[str, Any]
) -> Iterator[tuple[str, object, str]]:
    """Each gives keys, whether they are unused, and why."""
    memories = config.get("host_memory") or ()
    has_units = command in ("demo", "pool") or "pool" in memories
    has_card = has_units and machine.card.enabled
    present = {
        "DPUs": command in ("demo", *_ON_DPUS) and config.get("algo") != ["cpu"],
        "pooling units": has_units,
        "PCIe links": command in ("demo", "bench pcie") or config.get("policy") or has_card,
        "GPUs": command == "demo" or config.get("policy"),
    }
    if command in ("validate", "bench speed", "plan"):  # these try machines of their own
        return
    if command == "export":
        if config["block"] == "card":
            yield (
                r"(?!(card|pool|dma)\.)",
                True,
                "the card's RTL depends on card, pool and dma alone",
            )
            yield "pool.address_bits", True, "card.address_bits takes its place"
        else:
            yield (
                rf"(?!{config['block']}\.)",
                True,
                "a block's RTL depends on its own section alone",
            )
        return
    yield "host.thread_price_usd", True, "only `nearmem plan` works out the host's price"
    for part, pattern in _PARTS.items():
        yield pattern, not present[part], f"this job has no {part}"
    yield r"card\.(?!enabled)", not machine.card.enabled, "card.enabled is off"
    yield r"card\.(?!enabled)", not has_units, "this job has no pooling units"
    yield "pool.address_bits", has_card, "card.address_bits takes its place"
    yield "energy.pool_hop", has_card, "card.hop_pj_per_bit takes its place"
    engine = r"dma\.(?!clock_mhz|data_bits)|pcie\.(?!generation|lanes|max_|latency|doorbell)"
    yield engine, has_card, "the card's DMA engine is modelled by its rate and its round trips"
    host, ranks = machine.host, config.get("ranks")
    training = "host.(dense_value|sparse_value|sample|barrier)_ns"
    yield training, command not in ("demo", "linear"), "this job trains no linear model"
    uses_core = command in ("demo", "linear") or host.core_gb_per_s
    yield "host.core_cache_kib", not uses_core, "host.core_gb_per_s is 0"
    uses_dram = command not in _ON_DPUS or (command == "linear" and machine.host.same_dram)
    yield _DRAM_INSIDE, not uses_dram, "the DPUs have banks of their own, in the section dpu"
    yield f"{_LOOKUPS}|host.(count|sort)_ns", command in _ON_DPUS, "this job has no embedding rows"
    is_plain = memories in ("plain", ["plain"])
    yield f"{_LOOKUPS}|host.(cache_mb|sort_ns)", is_plain, "nothing is pooled in host memory"
    yield _DRAM_INSIDE, is_plain and not machine.host.same_dram, "host.same_dram is off"
    yield "host.(sort|apply_128b)_ns", config.get("train") is False, "this job updates no rows"
    yield "energy", command == "bench pcie", "this job counts no energy"
    is_other_link = config.get("link", machine.pcie.name) != machine.pcie.name
    yield "pcie.(generation|lanes)", is_other_link, "--link replaces the machine's link"
    yield "host.core_held_row_ns", not host.core_gb_per_s, "host.core_gb_per_s is 0"
    yield "host.tlb_mib", not host.tlb_miss_ns, "host.tlb_miss_ns is 0"
    yield "host.walk_cache_mib", not host.walk_miss_ns, "host.walk_miss_ns is 0"
    yield r"cxl\.(?!enabled)|energy.cxl_", not machine.cxl.enabled, "cxl.enabled is off"
    yield "host.memory_gb_per_s", host.same_dram, "host.same_dram is on"
    yield "dram.ranks", ranks and ranks != machine.ranks, "the job has its own number of ranks"
    lacks_sram = not machine.pool.cache_kib and not machine.pool.gradient_kib
    yield "energy.pool_(cache|sram)_", lacks_sram, "pool.cache_kib and pool.gradient_kib are 0"
    roofline = "device.(fp32_tflops|step_overhead_us)"
    yield roofline, machine.device.measured_step_us, "device.measured_step_us replaces the roofline"
    yield roofline, config.get("assumed_step_us"), "this learner assumes the time of its compute"
