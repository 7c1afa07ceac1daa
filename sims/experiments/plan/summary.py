"""What a plan tells its user: a row for each option, and what to buy."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from nearmem.sims import sensitivity
from nearmem.sims.experiments.plan.options import HOST
from nearmem.sims.experiments.plan.tried import Outcome, Tried
from nearmem.sims.report.quantities import quantity, scaled
from nearmem.sims.report.verdicts import factor, is_close, margin, speed
from nearmem.sims.result import Run

Scenarios = Mapping[str, Mapping[str, Outcome]]
SPEED, VALUE = "samples_per_s", "samples_per_s_per_dollar"


def described(tried: Tried, scenarios: Scenarios) -> Run:
    """The option's run, with the figures that all options share in place of its own."""
    run, name = tried.run, tried.option.name
    metrics: dict[str, float | None] = {
        "fits": not run.not_run,
        "price_usd": tried.option.price_usd(),
    }
    if run.time_s:
        usual = tried.outcome
        outcomes = [usual, *(each[name] for each in scenarios.values())]
        metrics["sample_j"] = (run.energy_j or 0) / (usual.samples_per_s * run.time_s)
        for key, values in (
            (SPEED, [e.samples_per_s for e in outcomes]),
            (VALUE, [e.value for e in outcomes]),
        ):
            metrics |= {key: values[0], f"least_{key}": min(values), f"most_{key}": max(values)}
        metrics |= {key: run.metrics.get(key) for key in ("bound_s", "host_share")}
    return replace(run, name=name, metrics=metrics, tables={}, history=[], timeline=None)


def row(tried: Tried, run: Run) -> dict[str, Any]:
    metrics, moves = run.metrics, None
    if value := metrics.get(VALUE):
        least, most = ((metrics[f"{end}_{VALUE}"] or 0) / value - 1 for end in ("least", "most"))
        moves = f"{least:+.0%} to {most:+.0%}"
    figures = {key: metrics.get(key) for key in ("fits", SPEED, "price_usd", VALUE)}
    energy = {"sample_j": metrics.get("sample_j")}
    return {"option": run.name, **figures, "could_move": moves, **energy, "what": tried.what}


def rivals(ranked: Sequence[Tried]) -> list[Tried]:
    """Those that are within the error of the best. Units that do nothing only add to a price."""
    best, *others = ranked
    has_host = any(each.option.name == HOST for each in ranked)
    return [
        each
        for each in others
        if not (each.is_idle and has_host)
        and is_close(best.value, each.value, margin(best.run, each.run))
    ]


def upsets(ranked: Sequence[Tried], scenarios: Scenarios) -> dict[str, list[str]]:
    """The changes under which another option has the most for its price, by that option."""
    found: dict[str, list[str]] = {}
    for words, outcomes in scenarios.items():
        found.setdefault(max(outcomes, key=lambda name: outcomes[name].value), []).append(words)
    found.pop(ranked[0].option.name, None)
    return found


def record(ranked: Sequence[Tried], scenarios: Scenarios) -> dict[str, Any]:
    """The result's `sensitivity`, in the form that `--sensitivity` gives it."""
    trials = {
        words: {name: each.value for name, each in own.items()} for words, own in scenarios.items()
    }
    usual = {each.option.name: each.value for each in ranked}
    best, *others = usual
    gains = {
        name: [each[best] / each[name] for each in (usual, *trials.values())] for name in others
    }
    changes = (words for own in upsets(ranked, scenarios).values() for words in own)
    listed = [{"key": words, "runs": values} for words, values in trials.items()]
    return sensitivity.record(VALUE, best, gains, changes, listed, too_close=bool(rivals(ranked)))


def verdict(
    ranked: Sequence[Tried], scenarios: Scenarios, commands: Mapping[str, str], batch: int
) -> str:
    """`ranked` has the options that fit, the best first."""
    if not ranked:
        return "No option has room for these tables. Try a smaller --dim, or a larger --machine."
    named = [each.option.name for each in (ranked[0], *rivals(ranked))]
    sentences = [*_choice(ranked), *_doubts(ranked, scenarios), *_dense_layers(ranked, batch)]
    ending = "these commands" if named[1:] else "this command"
    sentences.append(f"Confirm it in RTL with {ending}:")
    return "\n  ".join([" ".join(sentences), *(commands[name] for name in named)])


def _choice(ranked: Sequence[Tried]) -> Iterator[str]:
    best, close = ranked[0], rivals(ranked)
    name, value = best.option.name, f"{quantity(VALUE, best.value)} samples/s for each dollar"
    if close:
        *first, last = (each.option.name for each in (best, *close))
        error = margin(best.run, *(each.run for each in close))
        yield (
            f"It is too close to call between {', '.join(first)} and {last}, given an error of "
            f"{error:.0%}. The model puts {name} first, with {value}."
        )
    elif name == HOST:
        yield f"Buy nothing: the host as it is gives the most for its price, {value}."
    elif others := ranked[1:]:
        yield (
            f"The best buy is {name}, with {value}. That is {factor(best.value / others[0].value)} "
            f"as much as {others[0].option.name} gives."
        )
    else:
        yield f"Only {name} has room for these tables. It gives {value}."
    if best.is_idle:
        yield "Only its memory helps, so you could leave out the pooling units."
    fastest = max(ranked, key=lambda each: each.outcome.samples_per_s)
    if host := next((each for each in ranked if each.option.name == HOST), None):
        for each in dict.fromkeys([best.option.name, fastest.option.name]):
            if each != HOST:
                is_fastest = each == fastest.option.name
                yield _against(fastest if is_fastest else best, host, is_fastest=is_fastest)


def _against(tried: Tried, host: Tried, *, is_fastest: bool) -> str:
    ours, theirs = tried.outcome, host.outcome
    subject = f"The fastest, {tried.option.name}," if is_fastest else tried.option.name
    pace = speed(theirs.samples_per_s, ours.samples_per_s, "the host")
    return f"{subject} is {pace}, and costs {ours.price_usd / theirs.price_usd - 1:.0%} more."


def _doubts(ranked: Sequence[Tried], scenarios: Scenarios) -> Iterator[str]:
    if found := upsets(ranked, scenarios):
        clauses = (f"{name} would lead with {' or '.join(words)}" for name, words in found.items())
        yield f"The order rests on assumed keys: {'; '.join(clauses)}."
    elif ranked[1:]:
        yield f"{ranked[0].option.name} stays first with the assumed keys halved or doubled."


def _dense_layers(ranked: Sequence[Tried], batch: int) -> Iterator[str]:
    """A trace does not say what they cost, so the verdict gives the cost that would change it."""
    gpus = next((each for each in ranked if each.option.gpus), None)
    if gpus is None or gpus is ranked[0]:
        return
    best = ranked[0].outcome
    extra_s = batch * (1 / (gpus.value * best.price_usd) - 1 / best.samples_per_s)
    yield (
        f"Only the tables' work is counted. If your dense layers take the CPU more than "
        f"{scaled(extra_s, 's')} a batch, and GPUs little, then {gpus.option.name} leads."
    )
