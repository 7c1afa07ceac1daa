from dataclasses import replace

import pytest

from nearmem.cli.sweep import _read_spec
from nearmem.sims.sweep.spec import read_spec

OPTIONS = ("engine", "timing-only", "train", "machine", "policy", "test", "no-scale", "dim")


@pytest.fixture
def lines(tmp_path):
    """The command line of each point of a spec."""

    def read(text):
        (path := tmp_path / "spec.toml").write_text(text)
        spec = replace(read_spec(path, lambda _: OPTIONS), repeated=["test"])
        return [" ".join(point.argv()) for point in spec.points()]

    return read


def test_options_machine_keys_and_placeholders(lines):
    assert lines("""
        command = "pool"
        input = "zipf:rows={rows}"
        options = { engine = "model", timing_only = true, train = false }
        [grid]
        rows = [1e6, 2.5e6]
        pool.lanes = [8, 16]
    """) == [
        f"pool zipf:rows={rows} --engine=model --set=pool.lanes={lanes} --timing-only"
        for rows in (1000000, 2500000)
        for lanes in (8, 16)
    ]


def test_a_placeholder_that_is_an_option_is_passed_too(lines):
    spec = "command = 'pool'\ninput = 'trace-{dim}.npz'\ngrid.dim = [8]"
    assert lines(spec) == ["pool trace-8.npz --dim=8"]


def test_a_case_sets_several_things_and_overrides_options(lines):
    assert lines("""
        command = "embed"
        options.policy = ["bounce", "frugal"]
        [cases.box]
        a30 = { machine = "a30", policy = "p2p" }
        usual = {}
        [cases.link]
        gen3x8 = { pcie.generation = 3, pcie.lanes = 8 }
    """) == [
        "embed --machine=a30 --set=pcie.generation=3 --set=pcie.lanes=8 --policy=p2p",
        "embed --set=pcie.generation=3 --set=pcie.lanes=8 --policy=bounce,frugal",
    ]


def test_inputs_and_switches_as_axes(lines):
    assert lines("""
        Command = "nearmem Linear"
        options.test = ["a b", "c"]
        grid = { input = ["x"], "--no-scale" = [true, false] }
    """) == ["linear x --no-scale --test=a b --test=c", "linear x --test=a b --test=c"]


DRAM = 'command = "bench dram"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DRAM + "[gird]\nseed = [1]", "line 2: unknown key 'gird'; did you mean 'grid'?"),
        (DRAM + "grid.sede = [1, 2]", "line 2: unknown option or machine key 'sede'; did"),
        (DRAM + "grid.pool.lane = [8]", "did you mean 'pool.lanes'?"),
        (DRAM + "grid.seed = [1, 1.0]", "line 2: expected each value of seed once"),
        (DRAM + "grid.seed = []", "line 2: expected a number"),
        (DRAM + "grid.seed = [nan]", "line 2: expected a number"),
        (DRAM + "grid.seed = [2020-01-01]", "line 2: expected a number"),
        (DRAM + "grid.seed = [1]\noptions.seed = 2", "seed is given twice"),
        (DRAM + "grid.seed = [1]\noptions.out = 'x'", "line 3: a point takes no --out"),
        (DRAM + "grid.seed = [1]\ninput = '{sed}'", "did you mean 'seed'?"),
        (DRAM + "grid.seed = [1]\ncases.a.b.seed = 2", "seed is given twice"),
        (DRAM + "[cases.a]\nseed = [1, 2]", "line 3: expected cases.a.seed to be a table"),
        (DRAM + "cases.a = [1, 2]", "line 2: expected [cases.AXIS]"),
        (DRAM + "input = '{n}'\ncases.a = { b = { n = 1 }, c = {} }", "{n}: some cases lack it"),
        (DRAM + "grid.seed = [1]\nformat = 3", "line 3: format = 3, but this nearmem reads"),
        (DRAM + f"grid.seed = {[*range(10_001)]}", "over the limit of 10,000"),
        (DRAM, "expected a [grid]"),
        ("grid.seed = [1]", "expected a line such as command ="),
        ("command = 'bench'\ngrid.seed = [1]", "line 1: unknown command 'bench'"),
        (DRAM + "grid.seed = [1]\noptions.machine = 'a31'", "did you mean 'a30'?"),
        ("command = 'machine'\ngrid.set = ['pool.lanes=8']", "simulates nothing"),
    ],
    ids=lambda text: text[-24:],
)
def test_a_bad_spec_is_refused_before_anything_starts(cli, tmp_path, text, message):
    (spec := tmp_path / "spec.toml").write_text(text)
    outcome = cli("sweep", spec, "--out", tmp_path / "out")
    assert outcome.status == 2 and str(spec) in outcome.err and message in outcome.err
    assert not (tmp_path / "out").exists()


def test_a_list_repeats_each_flag_that_the_command_lets_repeat(tmp_path):
    (path := tmp_path / "spec.toml").write_text(
        'command = "kernel"\ninput = "a.c"\ngrid.dpus = [3]\n'
        'options = { cflags = ["-O3", "-Wall"], define = ["A", "B"], only = [0, 2] }'
    )
    (point,) = _read_spec(path).points()
    words = "kernel a.c --cflags=-O3 --cflags=-Wall --define=A --define=B --dpus=3 --only=0,2"
    assert point.argv() == words.split()
