"""How sure a comparison is: it is repeated with each assumed machine key halved and doubled."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from nearmem.host_driver import progress
from nearmem.models.errors import InputError, NearmemError
from nearmem.models.machine import Machine, load_machine
from nearmem.models.units import PS_PER_S
from nearmem.sims.report.verdicts import LEAST_ERROR, amount, is_close, margin, speed
from nearmem.sims.result import Result, Run
from nearmem.sims.setup import Setup
from nearmem.sims.unused_keys import unused_keys

FACTORS = {"halved": 0.5, "doubled": 2.0}
_EFFORT = 3 << 19  # of each trial, so that all of them take about a minute
_ENERGY, _TO_TARGET = "energy_j", "time_to_target_s"
_FIGURES = {
    _TO_TARGET: "time to target",
    "p99_s": "p99 latency",
    "time_s": "time",
    _ENERGY: "energy",
}


class _Trial(NamedTuple):
    key: str
    change: str
    value: float
    before: Mapping[str, Run]
    after: Mapping[str, Run]


def add_sensitivity(result: Result, setup: Setup, repeat: Callable[[Setup], Result]) -> None:
    """Gives `result` its `sensitivity`, with a table and a few sentences for each comparison.

    `repeat` runs the same job with another setup. A key that changes no time needs no repeat.
    """
    # The runs compete on reaching a quality, on serving a load, or else on finishing.
    time = "p99_s" if result.config.get("qps") else "time_s"
    if all("/" not in run.name for run in result) and any(
        r.metrics.get(_TO_TARGET) for r in result
    ):
        time = _TO_TARGET

    def measure(settings: Mapping[str, float]) -> dict[str, Run]:
        with progress.listening(progress.Listener()):
            found = repeat(setup.trial(load_machine(setup.machine, settings), _EFFORT))
        return {run.name: replace(run, timeline=None) for run in found}

    unused, trials = unused_keys(setup.machine, result.command, result.config), []
    keys = {key: values for key, values in assumed_keys(setup.machine).items() if key not in unused}
    real = {run.name: run for run in result}
    with progress.task("Halving and doubling the assumed keys", len(keys)) as advance:
        try:
            base = measure({})
        except InputError as error:
            result.remarks.append(f"--sensitivity needs --engine model, which refused: {error}")
            return
        for key, values in keys.items():
            for change, value in values.items():
                try:
                    if changes_time(key):
                        before, after = base, measure({key: value})
                    else:
                        before = real
                        after = {name: _with_energy(run, key, value) for name, run in real.items()}
                    trials.append(_Trial(key, change, value, before, after))
                except NearmemError as error:
                    result.remarks.append(f"--sensitivity could not try {key} {change}: {error}")
            advance(1)
    jobs: dict[str, list[Run]] = {}  # runs named `job/variant` compete within their job
    for run in result:
        if run.time_s and (run.is_possible or not any(r.time_s and r.is_possible for r in result)):
            jobs.setdefault(run.name.rpartition("/")[0], []).append(run)
    for figure in (time, _ENERGY):
        for job, runs in jobs.items():
            if figure == time or all(run.energy_j for run in runs):
                _Comparison(figure, job, runs, trials).report(result, setup.machine)


def changes_time(key: str) -> bool:
    """False for a price, and for a constant of energy or power."""
    return not re.search(r"^energy\.|energy_factor$|_(w|pj_per_bit|usd)$", key)


def _with_energy(run: Run, key: str, value: float) -> Run:
    if not (run.ledger and run.time_s and run.energy_j):
        return run
    section, name = key.split(".")
    ledger = replace(run.ledger, machine=run.ledger.machine.changed(section, **{name: value}))
    before, after = (
        sum(each.energy_parts_j(run.time_s * PS_PER_S).values()) for each in (run.ledger, ledger)
    )
    return replace(run, energy_j=run.energy_j * (after / before))


def assumed_keys(machine: Machine) -> dict[str, dict[str, float]]:
    """The numeric keys whose description says "assumed", each with its halved and doubled value.

    A value stops at the key's limit, and is left out if it is then no change.
    """
    found = {}
    for name, section in machine:
        for key, explanation in section.explanations().items():
            field, value = type(section).model_fields[key], getattr(section, key)
            if "assumed" in explanation.lower() and type(value) in (int, float):
                least = max((getattr(each, "ge", -math.inf) for each in field.metadata), default=0)
                most = min((getattr(e, "le", math.inf) for e in field.metadata), default=math.inf)
                kind = int if field.annotation is int else float
                values = {
                    change: kind(min(max(value * factor, least), most))
                    for change, factor in FACTORS.items()
                }
                found[f"{name}.{key}"] = {c: each for c, each in values.items() if each != value}
    return {key: values for key, values in found.items() if values}


def record(
    figure: str,
    winner: str,
    gains: Mapping[str, list[float]],
    upsets: Iterable[str],
    trials: list[dict[str, Any]],
    *,
    too_close: bool,
) -> dict[str, Any]:
    """One entry of a result's `sensitivity`. Each rival's gains begin with the unchanged one."""
    return {
        "figure": figure,
        "winner": winner,
        "too_close": too_close,
        "gains": {
            rival: {"unchanged": each[0], "least": min(each), "most": max(each)}
            for rival, each in gains.items()
        },
        "changes_winner": list(dict.fromkeys(upsets)),
        "trials": trials,
    }


def _value(run: Run, figure: str) -> float:
    """A run that misses the target takes for ever."""
    return {**run.metrics, "time_s": run.time_s, _ENERGY: run.energy_j}.get(figure) or math.inf


class _Comparison:
    """One figure of the runs of one job, over all trials. Less is better.

    A trial scales each run's own figure by as much as the key changes it in a short run of the
    model. The unchanged machine therefore has the verdict's winner, whichever engine gave that.
    """

    def __init__(self, figure: str, job: str, runs: list[Run], trials: list[_Trial]) -> None:
        self._figure, self._what = figure, _FIGURES[figure] + f" of {job}" * bool(job)
        self._runs = {run.name: run for run in sorted(runs, key=lambda run: _value(run, figure))}
        self._leader, *self._rivals = self._runs
        self._real = {name: _value(run, figure) for name, run in self._runs.items()}
        scaled = [(trial, self._scaled(trial)) for trial in trials]
        used = {trial.key for trial, values in scaled if values != self._real}
        self._trials = [(trial, values) for trial, values in scaled if trial.key in used]
        # The table is against the strongest rival, but one that ties would show little.
        beaten = [name for name in self._rivals if not self._ties(self._real, self._leader, name)]
        self._shown_rival = next(iter(beaten + self._rivals), "")

    def report(self, result: Result, machine: Machine) -> None:
        result.sensitivity.append(self._record())
        result.verdict = f"{result.verdict}\n{' '.join(self._sentences())}".strip()
        if self._trials and len(self._rivals) > 1:
            result.tables[f"Range of {self._leader}'s gain in {self._what}"] = [
                {"against": rival, "gain": self._range(rival)} for rival in self._rivals
            ]
        rows: dict[str, dict[str, Any]] = {}
        for trial, values in self._trials:
            section, key = trial.key.split(".")
            blank = {"key": trial.key, "value": getattr(getattr(machine, section), key)}
            row = rows.setdefault(trial.key, blank | dict.fromkeys(FACTORS))
            row[trial.change] = self._words(self._gain(values, self._shown_rival))
            if (outcome := self._outcome(values)) != self._outcome(self._real):
                row[trial.change] += f"; {outcome}"
        if rows:
            against = self._shown_rival or "itself, unchanged"
            title = f"Sensitivity of the {self._what}: {self._leader} against {against}"
            result.tables[title] = list(rows.values())

    def _scaled(self, trial: _Trial) -> dict[str, float]:
        # No key changes the values, so a target is reached after the same share of the time.
        figure, found = "time_s" if self._figure == _TO_TARGET else self._figure, {}
        for name, real in self._real.items():
            before, after = (_value(each[name], figure) for each in (trial.before, trial.after))
            found[name] = real if after == before else real * (after / before)
        return found

    def _ties(self, values: Mapping[str, float], one: str, other: str) -> bool:
        error = margin(self._runs[one], self._runs[other])
        return is_close(
            values[one], values[other], LEAST_ERROR if self._figure == _ENERGY else error
        )

    def _winner(self, values: Mapping[str, float]) -> str | None:
        best, *others = sorted(values, key=values.__getitem__)
        return None if any(self._ties(values, best, other) for other in others) else best

    def _outcome(self, values: Mapping[str, float]) -> str:
        return f"{winner} wins" if (winner := self._winner(values)) else "it is too close to call"

    def _gain(self, values: Mapping[str, float], rival: str) -> float:
        """How many times better the leader is than a rival, or without one, than it was itself."""
        own, other = values[self._leader], values[rival] if rival else self._real[self._leader]
        return 1 if own == other else other / own

    def _gains(self, rival: str) -> list[float]:
        return [self._gain(values, rival) for values in (self._real, *(v for _, v in self._trials))]

    def _words(self, gain: float, rival: str = "") -> str:
        if self._figure == _ENERGY:
            return amount(1, gain, "energy", rival)
        return speed(1, gain, rival)

    def _range(self, rival: str, name: str = "") -> str:
        """Such as "1.8× to 2.4× faster than host", or "from 1.10× slower to 2.0× faster"."""
        gains = self._gains(rival)
        least, most = self._words(min(gains)), self._words(max(gains))
        ratio, _, direction = least.partition(" ")
        is_one_way = "×" in ratio and direction == most.partition(" ")[2]
        start = f"{ratio} to " if is_one_way else f"from {least} to "
        return start * (least != most) + self._words(max(gains), name)

    def _sentences(self) -> Iterator[str]:
        if count := len({trial.key for trial, _ in self._trials}):
            keys = "the one assumed key" if count == 1 else f"each of the {count} assumed keys"
            named = dict.fromkeys([*self._rivals[:1], self._shown_rival])
            ranges = [self._range(rival, rival or "with the keys as they are") for rival in named]
            yield (
                f"With {keys} behind the {self._what} halved and doubled, {self._leader} "
                f"{'takes' if self._figure == _ENERGY else 'is'} {', and '.join(ranges)}."
            )
        else:
            yield f"Halving or doubling an assumed key leaves the modelled {self._what} as it is."
        changes: dict[str, list[str]] = {}
        for trial, values in self._trials:
            changes.setdefault(self._outcome(values), []).append(f"{trial.key} {trial.change}")
        changes.pop(outcome := self._outcome(self._real), None)
        if self._rivals:
            clauses = [f"{new} with {' or '.join(keys)}" for new, keys in changes.items()]
            rest = f"but {'; '.join(clauses)}" if clauses else "and no key changes that"
            yield f"On {self._what}, {outcome}, {rest}."

    def _record(self) -> dict[str, Any]:
        gains, winner = {rival: self._gains(rival) for rival in self._rivals}, self._winner
        upsets = (t.key for t, values in self._trials if winner(values) not in (None, self._leader))
        trials = [{"key": t.key, "value": t.value, "runs": runs} for t, runs in self._trials]
        is_tied = winner(self._real) is None
        return record(self._figure, self._leader, gains, upsets, trials, too_close=is_tied)
