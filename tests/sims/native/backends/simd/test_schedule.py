import pytest

from nearmem.sims.native.backends.simd.schedule import schedule
from nearmem.sims.native.backends.simd.words import node, select


def costly(value):
    for _ in range(20):
        value = node("Word", "scramble({})", value)
    return value


@pytest.mark.parametrize("same_flag", [False, True])
def test_a_negation_that_guards_a_branch_is_computed_in_every_cycle(same_flag):
    a, b = node("Flag", "a"), node("Flag", "b")
    x, y, z = (node("Word", name) for name in "xyz")
    uses_negation = costly(node("Word", "widen({})", ~a))
    values = [
        select(a, x, costly(y)),
        select(a, z, uses_negation) if same_flag else select(b, uses_negation, z),
    ]
    statements = {node("void", "keep({})", value): [] for value in values}
    guards = {each: guard for guard, each in schedule(statements)}
    assert guards[costly(y)] is ~a and guards[~a] is None
    assert guards[uses_negation] is (~a if same_flag else b)
