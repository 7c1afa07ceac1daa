from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nearmem.models import arguments
from nearmem.models.errors import InputError
from nearmem.models.settings import one_of, several
from nearmem.sims.setup import Setup

ANYTHING = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.just(10**400),
    st.floats(),
    st.floats().map(np.float64),
    st.text(),
    st.lists(st.integers()),
    st.lists(st.integers(0, 1), max_size=3).map(np.array),
    st.fractions(),
)


@pytest.mark.parametrize("value", [8, np.int64(8), np.uint8(8), 8.0, np.float32(8), Fraction(8)])
def test_a_whole_number_comes_back_as_an_int(value):
    assert repr(arguments.whole("dpus", value)) == "8"


@pytest.mark.parametrize("value", [True, np.True_, 2.5, "2", None, 0, 65, np.nan, np.inf, [2]])
def test_the_rest_is_refused_by_name(value):
    with pytest.raises(InputError, match=r"^dpus = .+: expected a whole number from 1 to 64$"):
        arguments.whole("dpus", value, 1, 64)


@given(ANYTHING)
def test_any_value_gives_a_plain_one_or_an_input_error(value):
    checks = {
        int: lambda: arguments.whole("x", value),
        float: lambda: arguments.number("x", value),
        bool: lambda: arguments.switch("x", value),
        str: lambda: arguments.choice("x", value, ["a"]),
        list: lambda: several(one_of(["a"])).check("x", value),
    }
    for kind, check in checks.items():
        try:
            assert type(check()) is kind
        except InputError as error:
            assert "x" in str(error)


def test_a_numbers_bounds():
    assert arguments.number("rate", np.float32(1), above=0, most=1) == 1.0
    assert arguments.number("rate", 0, least=0) == 0.0
    for value in (0, 1.5, np.nan):
        with pytest.raises(InputError, match="expected a number above 0 and of at most 1"):
            arguments.number("rate", value, above=0, most=1)


def test_choices_come_in_any_case_and_either_form():
    choices = several(one_of(("plain", "pool"))).check
    assert choices("memory", "Pool, plain,pool") == ["pool", "plain"]
    assert choices("memory", ("POOL",)) == ["pool"]
    with pytest.raises(InputError, match="did you mean 'pool'"):
        choices("memory", "pol")


def test_a_setup_records_plain_values_and_the_seed_that_it_drew():
    assert repr(Setup(seed=np.int64(3), engine="Model").config()["seed"]) == "3"
    assert len({Setup(seed=None).config()["seed"] for _ in range(4)}) > 1
