"""What `make test` runs of a test, and what it leaves to `make full`."""

import inspect

import pytest
from hypothesis import given, settings


def in_full(*values, id=None):
    """A parameter set that only `make full` runs."""
    return pytest.param(*values, id=id, marks=pytest.mark.full)


def given_some(*positional, examples, **named):
    """As Hypothesis's `given`. `examples` has their number in `make test`, and in `make full`."""
    quick, full = examples

    def decorate(body):
        def drawing():
            return given(*positional, **named)(body)

        @pytest.mark.parametrize("examples", [quick, in_full(full)])
        def test(examples, **others):
            settings(max_examples=examples)(drawing())(**others)

        names = "examples", *inspect.signature(drawing()).parameters
        kind = inspect.Parameter.KEYWORD_ONLY
        test.__signature__ = inspect.Signature([inspect.Parameter(name, kind) for name in names])
        return test

    return decorate
