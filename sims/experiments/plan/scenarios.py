"""How far the assumed keys could move each option.

The rates change in two groups, the host's and the added hardware's, since a run for each key would
take too long. Each price changes by itself. A key that the user has set counts as known.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from operator import truediv

from nearmem.host_driver import progress
from nearmem.models.errors import InputError
from nearmem.models.machine import Machine, load_machine
from nearmem.sims.experiments.plan.tried import Outcome, Tried
from nearmem.sims.sensitivity import FACTORS, assumed_keys, changes_time
from nearmem.sims.unused_keys import unused_keys

_GROUPS = {"the host's assumed rates": True, "the assumed rates of the added hardware": False}
_OPPOSITE = {"halved": "doubled", "doubled": "halved"}


def scenarios(options: Sequence[Tried], mine: Machine) -> dict[str, dict[str, Outcome]]:
    """Each option's outcome, by words for the change, such as "card.price_usd halved"."""
    usual = {each.option.name: each.outcome for each in options}
    found: dict[str, dict[str, Outcome]] = {}
    with progress.task("Halving and doubling the assumed keys", len(options)) as advance:
        for each in options:
            for words, outcome in _outcomes(each, _assumed(each, mine)):
                if outcome != usual[each.option.name]:
                    found.setdefault(words, dict(usual))[each.option.name] = outcome
            advance(1)
    return found


def _assumed(tried: Tried, mine: Machine) -> dict[str, dict[str, float]]:
    option, machine = tried.option, tried.option.machine
    known = {*mine.given_keys} - {*machine.differences(mine)}
    known |= {key for key in unused_keys(machine, "embed", option.config) if changes_time(key)}
    return {key: values for key, values in assumed_keys(machine).items() if key not in known}


def _outcomes(
    tried: Tried, keys: Mapping[str, Mapping[str, float]]
) -> Iterator[tuple[str, Outcome]]:
    option, usual = tried.option, tried.outcome
    for key in (key for key in keys if key.endswith("_usd")):
        for change, value in keys[key].items():
            changed = replace(option, machine=load_machine(option.machine, {key: value}))
            yield f"{key} {change}", usual._replace(price_usd=changed.price_usd())
    bases_s = [(way.trial(option.machine).time_s or 1) / way.slowness for way in tried.ways]
    for words, is_host in _GROUPS.items():
        own = [key for key in keys if changes_time(key) and key.startswith("host.") == is_host]
        if "host.memory_latency_ns" in own:  # with this one too, a miss would change fourfold
            own = [key for key in own if key != "host.lines_in_flight"]
        for change in FACTORS if own else ():
            # Halving a rate doubles a time.
            turns = {
                key: _OPPOSITE[change] if key.endswith(("_ns", "_us")) else change for key in own
            }
            settings = {key: keys[key][turn] for key, turn in turns.items() if turn in keys[key]}
            try:
                machine = load_machine(option.machine, settings)
                times_s = [way.trial(machine).time_s or 1 for way in tried.ways]
            except InputError:  # such as a card whose memory cannot follow a doubled clock
                continue
            rate = usual.samples_per_s * max(map(truediv, bases_s, times_s))
            yield f"{words} {change}", usual._replace(samples_per_s=rate)
