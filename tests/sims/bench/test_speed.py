import shutil

import numpy as np
import pytest

from nearmem.models.errors import MismatchError
from nearmem.sims.bench.speed import players
from nearmem.sims.bench.speed.tape import split
from nearmem.sims.native.build import pins_of
from nearmem.sims.native.options import Tape
from tests import toy


@pytest.fixture
def tape(tmp_path):
    bus = toy.toy_bus(tape=Tape(tmp_path / "tape", 200))
    toy.start_sum(bus, 0, np.arange(300, dtype=np.uint32))
    bus.wait()
    bus.close()
    return tmp_path / "tape"


@pytest.mark.parametrize(
    "play",
    [
        lambda tape: players.play_bare(toy.DESIGN, toy.WORLD, tape),
        lambda tape: players.play_amaranth(toy.DESIGN, tape, 200),
        lambda tape: players.play_icarus(toy.DESIGN, tape, 200),
    ],
    ids=["bare", "amaranth", "icarus"],
)
def test_each_simulator_is_held_to_the_tape(tape, play):
    assert play(tape)[0] == 200

    recorded = bytearray(tape.read_bytes())
    checked = next(each for each in split(recorded, pins_of(toy.DESIGN), 200)[1] if each.outputs)
    recorded[checked.end_byte - 2] ^= 1
    tape.write_bytes(recorded)
    with pytest.raises(MismatchError):
        play(tape)


def test_runs_are_named_by_block_and_way(cli, tmp_path):
    ways = "--ways", "bare,amaranth,model", "--out", tmp_path / "out"
    runs = cli("bench", "speed", "--blocks", "dpu", *ways, "--scale", 0.02, "--json").json["runs"]
    native, bare, amaranth, model = runs
    assert [run["name"] for run in runs[1:]] == ["dpu/bare", "dpu/amaranth", "dpu/model"]
    assert not [*(tmp_path / "out").rglob("*.checkpoint")], "a repeat would resume, not run"
    assert native["verified"] and native["digest"] == model["digest"]
    assert (amaranth["rtl_cycles"], model["rtl_cycles"]) == (400, 0)
    rates = [run["rtl_cycles"] / run["wall_s"] for run in (native, bare)]
    assert native["metrics"]["share_of_bare"] == pytest.approx(rates[0] / rates[1])


def test_simd_is_set_against_verilator_and_two_cores_against_one(cli, monkeypatch):
    if not shutil.which("verilator"):
        pytest.skip("Verilator is not on PATH")
    monkeypatch.setenv("NEARMEM_THREADS", "2")
    job = "--blocks", "dpu", "--ways", "simd,verilator,wide", "--scale", 0.01, "--json"
    runs = {run["name"]: run for run in cli("bench", "speed", *job).json["runs"]}
    simd, verilator, one, two = (
        runs[f"dpu/{way}"] for way in ("simd", "verilator", "wide", "wide-two-cores")
    )
    for key in "digest", "time_s", "rtl_cycles":
        assert simd[key] == verilator[key] != one[key] == two[key]
    assert simd["metrics"]["times_verilator"] == pytest.approx(verilator["wall_s"] / simd["wall_s"])
    assert two["metrics"]["speedup"] == pytest.approx(one["wall_s"] / two["wall_s"])
