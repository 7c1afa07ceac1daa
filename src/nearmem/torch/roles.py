"""Who looked each table up, who updated it, and why."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from nearmem.torch.rules import Rule
from nearmem.torch.weights import Weight

TITLE = "Who did what"
UNITS, HOST, DEVICES = "the units", "the host", "the devices"
_SPARSE_RULES = 'plain SGD, or offload(model, "rowwise-adagrad", lr)'


class Reason(NamedTuple):
    who: str | None
    why: str
    advice: str = ""
    """The one change that would move the work to the units."""


class Roles:
    """The reasons that have applied to one table, in the order in which they first did."""

    def __init__(self) -> None:
        self.lookups: dict[Reason, None] = {}
        self.updates: dict[Reason, None] = {}


UNPOOLED = Reason(
    UNITS,
    "Each row comes back alone.",
    "If the model adds or averages these rows, use EmbeddingBag in place of Embedding and a sum.",
)
LEARNT_FACTORS = Reason(UNITS, "Each row comes back alone, for the gradient of per_sample_weights.")
TRAINED_MAX = Reason(UNITS, "Each row comes back alone, for the gradient of mode 'max'.")
ON_CPU = Reason(HOST, 'host_memory="cpu" asks for the baseline.')
READ_WHOLE = Reason(HOST, "The model also reads the weight itself, outside a look-up.")
SHARED_GRADIENT = Reason(
    HOST,
    "Its gradient has more than the step's look-ups, as from a tied output layer or a penalty.",
    "Use the table through look-ups alone: untie it, or penalise only the rows looked up.",
)
SUMMED_ON_HOST = Reason(UNITS, "The host first adds up the gradients, which the loop changes.")
RENORMALISED = Reason(HOST, "The host rescales rows for max_norm.")
WRITTEN = Reason(
    HOST, "Rows were changed outside an optimizer's step, as by a norm constraint or by hand."
)
UNSEEN = Reason(
    None,
    "It got a gradient from no look-up that could be seen, as under TorchScript. Such look-ups "
    "are not timed.",
)
REPLACED = Reason(
    None, "Its module got a new Parameter inside the block, whose look-ups were not timed."
)


def has_rule(who: str, name: str) -> Reason:
    return Reason(who, f"The rule is {name}.")


def lacks_rule(rule: Rule, *, is_dense: bool) -> Reason:
    """Why the host applies one of PyTorch's rules."""
    if rule.option:
        advice = f"Give the table a parameter group without {rule.option}."
    else:
        kind = "dense " * is_dense + rule.name
        advice = f"In place of {kind}, use a sparse rule that the units have: {_SPARSE_RULES}."
    return Reason(HOST, f"The units do not have the rule of {rule.name}.", advice)


def beside_units(name: str, known: Sequence[str]) -> Reason:
    """Who applies one of the hardware's rules, given those that the units have."""
    if name in known:
        return has_rule(UNITS, name)
    advice = f"Name a rule that the units have: {' or '.join(known)}."
    return Reason(HOST, f"The units do not have the rule {name}.", advice)


def differs_from(rule: Rule) -> Reason:
    return Reason(HOST, f"The step of this {rule.name} does more than plain SGD does.")


def rows(weights: Iterable[Weight], roles: Mapping[Weight, Roles]) -> list[dict[str, Any]]:
    """A row for each table, and for each bare matrix that might have been one."""
    found = []
    for weight in weights:
        own, left_out = roles.get(weight, Roles()), weight.left_out
        if not weight.is_certain and not left_out and not own.lookups:
            left_out = "it is a bare Parameter that no look-up has read directly"
        if left_out:
            lookups = updates = [Reason("left out", f"It stays with PyTorch, since {left_out}.")]
        else:
            is_frozen = not weight.parameter.requires_grad
            idle = "It is frozen." if is_frozen else "No optimizer's step has changed it."
            lookups = [*own.lookups] or [Reason(None, "It was not looked up.")]
            updates = [*own.updates] or [Reason(None, idle)]
            lookups += [REPLACED] * weight.is_replaced
        reasons = [*lookups, *updates]
        found.append(
            {
                "table": weight.name,
                "looked_up_by": _joined(" and ", (each.who for each in lookups)) or "nobody",
                "updated_by": _joined(" and ", (each.who for each in updates)) or "nobody",
                "why": _joined(" ", (each.why for each in reasons)),
                "advice": _joined(" ", (each.advice for each in reasons)) or None,
            }
        )
    return found


def _joined(separator: str, texts: Iterable[str | None]) -> str:
    return separator.join(dict.fromkeys(filter(None, texts)))
