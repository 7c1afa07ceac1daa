"""A setting's one line gives its flag, its keyword and its check."""

import inspect
import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import nearmem
from nearmem.cli.main import parser_for
from nearmem.host_driver.linear.settings import Settings
from nearmem.models import settings
from nearmem.sims.experiments.pool.settings import PoolJob

WITH_ONE_MORE_LINE = """
import importlib.util, inspect, json, sys
spec = importlib.util.find_spec("nearmem.sims.experiments.pool.settings")
head = "class PoolJob(Checked):\\n"
line = '    repeats: int = setting(1, whole(most=100), "times that the trace is served")\\n'
sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
exec(spec.loader.get_source(spec.name).replace(head, head + line), vars(module))

import nearmem
from nearmem.cli import main

def tried(run):
    try:
        return run().config["repeats"]
    except nearmem.InputError as error:
        return str(error)

trace = "zipf:rows=50,tables=1,bags=4,bag=2"
words = ["pool", trace, "--ranks=1", "--machine=recnmp"]
call = lambda n: nearmem.compare_pooling(trace, ranks=1, machine="recnmp", repeats=n)
print(json.dumps({
    "flag": [tried(lambda: main.simulate([*words, f"--repeats={n}"])) for n in (7, 101)],
    "keyword": [tried(lambda: call(n)) for n in (7, 101)],
    "help": [main.parser_for(["pool"])[1].format_help(), nearmem.compare_pooling.__doc__],
    "parameter": str(inspect.signature(nearmem.compare_pooling).parameters["repeats"]),
}))
"""


def test_a_new_setting_takes_one_line():
    found = json.loads(subprocess.check_output([sys.executable, "-c", WITH_ONE_MORE_LINE]))
    refusal = "repeats = 101: expected a whole number from 1 to 100"
    assert found["flag"] == found["keyword"] == [7, refusal]
    assert found["parameter"] == "repeats: int = 1"
    for text in found["help"]:
        assert "times that the trace is served (default: 1)" in " ".join(text.split())


@pytest.mark.parametrize(
    ("command", "name", "positional"),
    [
        ("pool", "compare_pooling", ["trace"]),
        ("embed", "train_embeddings", ["data", "learner", "policy", "devices"]),
        ("linear", "LinearClassifier", ["algo"]),
    ],
)
def test_the_keywords_are_the_commands_flags(command, name, positional):
    parameters = inspect.signature(getattr(nearmem, name)).parameters
    assert [key for key, p in parameters.items() if p.kind != p.KEYWORD_ONLY] == positional
    defaults = vars(parser_for([command])[1].parse_args(["input"]))
    defaults["policy"] = defaults.get("policies")
    for key in parameters.keys() - {"trace", "data", "reading", "read_options"}:
        assert defaults[key] in (parameters[key].default, [parameters[key].default]), key


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nearmem.compare_pooling("zipf", rank=2), "keyword 'rank'; did you mean 'ranks'"),
        (lambda: nearmem.compare_pooling("zipf", 2), r"compare_pooling\(\): too many positional"),
        (lambda: nearmem.train_embeddings(), "missing a required argument: 'data'"),
        (lambda: nearmem.train_embeddings("zipf", checkpoint_steps=2), "unknown keyword"),
        (lambda: nearmem.LinearClassifier(epoch=2), "did you mean 'epochs'"),
    ],
)
def test_a_wrong_call_is_a_type_error(call, message):
    with pytest.raises(TypeError, match=message):
        call()


def test_none_is_accepted_only_where_it_is_the_default():
    assert PoolJob(dim=None).dim is None
    with pytest.raises(nearmem.InputError, match="dpus = None: expected a whole number"):
        Settings(dpus=None)


@given(st.integers(-5, 5000) | st.floats() | st.text("e1.x ", max_size=4))
def test_a_flag_takes_what_its_keyword_takes(value):
    def outcome(run):
        try:
            return run().dim
        except nearmem.InputError:
            return None

    parse = parser_for(["pool"])[1].parse_args
    from_flag = outcome(lambda: settings.built(PoolJob, parse(["zipf", f"--dim={value}"])))
    number = settings.read_number(str(value))
    is_valid = isinstance(number, float) and number.is_integer() and 1 <= number <= 4096
    assert from_flag == outcome(lambda: PoolJob(dim=number)) == (number if is_valid else None)


def test_several_values_are_each_checked_and_kept_once():
    check = settings.several(settings.whole(most=9)).check
    assert check("sizes", "3, 1e0,3,") == check("sizes", (3, 1.0)) == [3, 1]
    assert check("sizes", 4) == [4]
    for wrong in ("3,10", "", []):
        with pytest.raises(nearmem.InputError, match=r"^sizes = "):
            check("sizes", wrong)
