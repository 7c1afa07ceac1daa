"""What an embedding run tells its user: its figures, and the answer in words."""

from collections.abc import Collection, Sequence
from dataclasses import asdict
from typing import Any

from nearmem.host_driver.embedding.host import CALLS, COMPUTE, POOL, Host
from nearmem.host_driver.embedding.store import Tuning
from nearmem.models.machine import Machine
from nearmem.models.machine.prices import added_usd
from nearmem.models.units import seconds
from nearmem.sims.experiments.embed.settings import EmbedSettings, Variant
from nearmem.sims.experiments.embed.stores import Simulated, parts_of
from nearmem.sims.report.verdicts import amount, engine_error, is_close, margin, pace
from nearmem.sims.result import Run
from nearmem.sims.setup import Setup
from nearmem.sims.system.events import CHANNEL_BYTES, Event, Part
from nearmem.sims.system.ledger import Ledger
from nearmem.sims.system.platform import System

_PHASES = {
    "gate": "stalling at the gate until writes are flushed and applied",
    "backlog": "waiting for room in the backlog",
    "fetch": "fetching rows",
    "send": "sending gradients to their owners",
    "all-reduce": "adding up the dense parameters' gradients over the devices",
    "upkeep": "waiting for the host's threads, which apply writes and then keep the queue",
    "sync": "handing over between device and host",
    "drain": "draining the backlog",
}
_CAUSES = _PHASES | {
    POOL: "waiting for bags to be pooled",
    "lookup": "look-ups",
    "update": "updates",
}
_SMALL_SHARE = 0.1
_BUSY_SHARE = 0.45  # of the time spent waiting for a part; below it, the wait is latency
_FULL_SHARE = 0.85
_ON_DEVICES = {Part.PCIE_IN, Part.PCIE_OUT, Part.DEVICES}
_COMPUTING = {Part.DEVICES, Part.THREADS, Part.CACHE, Part.LANES}


def measured(host: Host, system: System, variant: Variant, setup: Setup) -> Run:
    """The time that `host` has counted, and the bytes and energy that `system` has."""
    ledger, parts = system.ledger(), parts_of(variant, setup)
    ledger.add(Event.COMPUTE_PS, host.phases_ps[COMPUTE] * ledger.devices)
    counters: dict[str, int | None] = dict(host.counters)
    if variant.is_pooled:
        counters["channel_bytes"] = ledger.total(*CHANNEL_BYTES)
    return Run(
        name=variant.name,
        engine=setup.engine,
        **ledger.figures(host.time_ps),
        breakdown_s={phase: seconds(time_ps) for phase, time_ps in (+host.phases_ps).items()},
        link_bytes=ledger.total(*CHANNEL_BYTES),
        counters=counters,
        bottleneck=_bottleneck(host, ledger),
        rtl_parts=parts.rtl,
        modelled_parts=parts.modelled,
        timeline=host.timeline,
    )


def _bottleneck(host: Host, ledger: Ledger) -> str | None:
    phases_ps = +host.phases_ps
    if not (exposed_ps := host.time_ps - phases_ps.pop(COMPUTE, 0)):
        return None
    share, limit = exposed_ps / host.time_ps, _longest_wait(host, ledger, exposed_ps)
    worst = _CAUSES.get(phase := phases_ps.most_common(1)[0][0], phase)
    if share == 1:  # no device computes, as when a model's tables alone are timed
        return f"{limit}; more time goes to {worst} than to anything else"
    if share < 0.5:
        limit = Part.DEVICES.value if share < _SMALL_SHARE else f"compute, then {limit}"
    return f"{limit}; {share:.0%} of the time is exposed, most of all by {worst}"


def _longest_wait(host: Host, ledger: Ledger, exposed_ps: int) -> str | None:
    """What the devices wait for most. A part's work may be hidden by their compute, so it is
    named only if it could be the cause of the longest wait, or if it is nearly always busy."""
    own_ps = host.host_share_ps

    def cause(waited_ps: float, latency: str, others: Collection[Part]) -> str | None:
        among = [part for part in Part if part not in others]
        # A share of the whole time would say little of a part that matters only between steps.
        shown_ps = host.time_ps * (2 * exposed_ps > host.time_ps or not latency)
        return ledger.bottleneck(shown_ps, {latency: waited_ps}, among)

    links_ps, calls_ps, sync_ps = exposed_ps - own_ps.total(), own_ps[CALLS], own_ps["sync"]
    memory_ps = own_ps.total() - calls_ps - sync_ps
    latency = "the round trip to the pooling units" if ledger.units else "the latency of memory"
    waits_ps = {
        cause(_BUSY_SHARE * links_ps, "the links' latency", _COMPUTING): links_ps,
        "the software that starts transfers": calls_ps,
        _PHASES["sync"]: sync_ps,
    }
    words = cause(_BUSY_SHARE * memory_ps, latency, _ON_DEVICES)
    waits_ps[words] = waits_ps.get(words, 0) + memory_ps
    full = cause(_FULL_SHARE * host.time_ps, "", [Part.DEVICES])
    return full or max(waits_ps, key=waits_ps.__getitem__)


def rates(time_s: float, steps: int, samples: int) -> dict[str, float | None]:
    return {
        "step_s": time_s / steps if steps else None,
        "samples_per_s": samples / time_s if time_s else None,
    }


def describe(simulated: Simulated, setup: Setup, samples: int) -> Run:
    """All that a trainer has done, without its arrays."""
    trainer, model = simulated.trainer, simulated.trainer.training.model
    host = trainer.host
    run = measured(host, simulated.system, simulated.variant, setup)
    run.verified = setup.verifies or None
    run.rtl_cycles = sum(block.rtl_cycles for block in simulated.blocks)
    # Every policy has the same phases, so that runs line up.
    run.breakdown_s = dict.fromkeys([COMPUTE, *_PHASES], 0.0) | run.breakdown_s
    run.link_bytes = host.traffic.link_bytes
    sizes = {"steps": trainer.step, "load_bytes": simulated.loaded_bytes}
    run.counters = sizes | run.counters | asdict(host.traffic)
    run.metrics = rates(seconds(host.time_ps), trainer.step, samples) | run.metrics
    exposed_ps, host_ps = host.time_ps - host.phases_ps[COMPUTE], host.host_share_ps.total()
    price_usd = setup.machine.host.price_usd + added_usd(
        setup.machine, model.devices, has_units=simulated.variant.memory == "pool"
    )
    run.metrics |= {
        "exposed_s": seconds(exposed_ps),
        "exposed_link_s": seconds(exposed_ps - host_ps),
        "exposed_host_s": seconds(host_ps),
        "gate_stall_s": seconds(host.phases_ps["gate"]),
        "samples_per_s_per_dollar": _metric(run, "samples_per_s") / price_usd,
    }
    return run


def per_step(runs: Sequence[Run], steps: int) -> list[dict[str, Any]]:
    """One table that sets the policies side by side."""
    times = {"bound_s": "bound_s", "exposed_s": "exposed_s", "links_s": "exposed_link_s"}
    times |= {"host_s": "exposed_host_s", "gate_s": "gate_stall_s"}
    hops = ("to_device_bytes", "to_host_bytes", "peer_bytes")
    return [
        {
            "policy": run.name,
            "step_s": _metric(run, "step_s"),
            **{name: _metric(run, key) / steps for name, key in times.items()},
            **{hop: (run.counters[hop] or 0) // steps for hop in hops},
        }
        for run in runs
        if run.time_s
    ]


def add_error(run: Run, doubts: bool) -> None:
    """Every run is given the same compute, so only the rest of its time can be off: what it
    exposes, or all the work of a part that is busier than the devices. `doubts` tells whether a
    model ran outside the range in which it was checked."""
    bound_s = _metric(run, "bound_s")
    open_s = max(_metric(run, "exposed_s"), bound_s * (bound_s > run.breakdown_s[COMPUTE]))
    error = engine_error("embed", run.engine, is_checked=not doubts)
    run.time_error = error * open_s / _time_s(run)


def verdict(runs: Sequence[Run], made: Sequence[Variant], steps: int, *, has_peers: bool) -> str:
    pairs = [(run, variant) for run, variant in zip(runs, made, strict=True) if run.time_s]
    for run, each in pairs:
        run.is_possible = has_peers or not (each.policy and each.policy.needs_peer_to_peer)
    impossible = [run for run, _ in pairs if not run.is_possible]
    best, *others = sorted([run for run, _ in pairs if run.is_possible] or impossible, key=_time_s)
    close = [o.name for o in others if is_close(_time_s(best), _time_s(o), margin(best, o))]
    lead = f"{best.name}{' is fastest: it' * bool(others)}"
    if close:
        lead = f"It is too close to call between {best.name} and {' or '.join(close)}. {best.name}"
    link_us, host_us = (_metric(best, f"exposed_{of}_s") / steps * 1e6 for of in ("link", "host"))
    rate = _metric(best, "samples_per_s")
    sentences = [
        f"{lead} exposes {link_us + host_us:,.1f} µs a step "
        f"({link_us:,.1f} links, {host_us:,.1f} host), and trains {rate:,.0f} samples/s, "
        f"or {_metric(best, 'samples_per_s_per_dollar'):,.1f} per dollar."
    ]
    if others:
        *first, last = (pace(best, other, other.name) for other in others)
        listed = f"{', '.join(first)} and {last}" if first else last
        sentences.append(f"Over a whole step, it is {listed}.")
    if len(pairs) > 1 and best.digest and all(run.digest == best.digest for run, _ in pairs):
        sentences.append("All runs trained the very same tables.")
    sentences += [
        f"{run.name} assumes the peer-to-peer that these devices lack." for run in impossible
    ]
    plain = {variant.policy: run for run, variant in pairs if not variant.is_pooled}
    for run, variant in pairs:
        if variant.is_pooled and (twin := plain.get(variant.policy)):
            moved = amount(run.link_bytes or 0, twin.link_bytes or 0, "data")
            time = pace(run, twin)
            sentences.append(
                f"Against {twin.name}, {run.name} moves {moved} over PCIe, and is {time}."
            )
    if pooled := next((run.counters for run, variant in pairs if variant.is_pooled), None):
        size = (pooled["lookups"] or 0) / (pooled["bags"] or 1)
        sentences.append(f"The mean bag size was {size:.3g}.")
    return " ".join(sentences)


def unlike_memories(made: Sequence[Variant], machine: Machine) -> list[str]:
    """A sentence if plain runs are set against pooled ones whose memory is another."""
    if machine.host.same_dram or len({variant.is_pooled for variant in made}) == 1:
        return []
    return [
        f"These runs do not have the same memory, since host.same_dram is off. Plain memory gives "
        f"{machine.host.memory_gb_per_s:,.4g} GB/s, and the channels of the pooled runs' DRAM "
        f"{machine.dram.peak_gb_per_s:,.4g} GB/s. --set host.same_dram=true gives that DRAM to all."
    ]


def idle_options(settings: EmbedSettings, made: Sequence[Variant], setup: Setup) -> list[str]:
    """A sentence for each option that was changed from its default, but that some runs ignore."""
    usual = asdict(Tuning()) | {"ranks": None}
    given = asdict(settings.tuning) | {"ranks": settings.ranks}
    sentences = []
    for option in (name for name in given if given[name] != usual[name]):
        flag = f"--{option.replace('_', '-')}"
        if option == "checkpoint_steps":
            sentences += [] if setup.checkpoints else [f"{flag} has no effect without --out."]
        elif option == "ranks" and setup.machine.host.same_dram:
            continue  # the ranks then set the channels of every run
        elif names := [each.name for each in made if not each.uses(option, given[option])]:
            sentences.append(f"{flag} has no effect on the time of {', '.join(names)}.")
    return sentences


def _time_s(run: Run) -> float:
    return run.time_s or 0.0


def _metric(run: Run, key: str) -> float:
    return run.metrics[key] or 0.0
