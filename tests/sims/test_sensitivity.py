import pytest

from nearmem.models.errors import InputError
from nearmem.models.machine import load_machine
from nearmem.sims import sensitivity
from nearmem.sims.experiments.pool.run import PoolJob, run_pool
from nearmem.sims.result import Result, Run
from nearmem.sims.sensitivity import add_sensitivity, assumed_keys, changes_time
from nearmem.sims.setup import Setup


def analysed(times_of, in_rtl=None):
    """`times_of` gives each run's time, or its other fields, on a machine. `in_rtl` replaces it
    for the first result."""

    def repeat(setup):
        times = in_rtl if in_rtl and setup.engine == "rtl" else times_of(setup.machine)
        runs = [
            Run(name=name, engine=setup.engine, **(t if isinstance(t, dict) else {"time_s": t}))
            for name, t in times.items()
        ]
        return Result(command="demo", config={}, runs=runs)

    add_sensitivity(result := repeat(Setup()), Setup(), repeat)
    return result


def test_the_range_of_the_gain_and_the_key_that_changes_the_winner():
    result = analysed(lambda m: {"old": 320 + m.dma.device_latency_ns, "new": m.pcie.doorbell_ns})
    (found,) = result.sensitivity
    assert found["gains"] == {"old": {"unchanged": 1.4, "least": 0.7, "most": 2.8}}
    assert found["changes_winner"] == ["pcie.doorbell_ns"]
    assert "new is from 1.43× slower to 2.8× faster than old" in result.verdict
    assert "old wins with pcie.doorbell_ns doubled" in result.verdict
    (rows,) = result.tables.values()
    assert [row["key"] for row in rows] == ["dma.device_latency_ns", "pcie.doorbell_ns"]
    assert rows[1]["doubled"] == "1.43× slower; old wins"


def test_the_verdict_names_the_strongest_rival_and_a_table_the_others():
    result = analysed(lambda machine: {"c": 3000, "b": 1200, "a": machine.pcie.doorbell_ns})
    assert (
        "a is 2.0× to 8.0× faster than b. On time, a wins, and no key changes that."
        in result.verdict
    )
    assert result.tables["Range of a's gain in time"][1] == {
        "against": "c",
        "gain": "5.0× to 20.0× faster",
    }


def test_the_trials_start_from_the_verdicts_figures_where_the_model_has_another_winner():
    result = analysed(lambda m: {"old": 400, "new": m.pcie.doorbell_ns}, {"old": 400, "new": 600})
    (found,) = result.sensitivity
    assert found["winner"] == "old"
    assert found["gains"] == {"new": {"unchanged": 1.5, "least": 0.75, "most": 3}}
    assert "old wins, but new wins with pcie.doorbell_ns halved." in result.verdict


def test_a_lead_within_the_error_makes_no_winner():
    def times_of(machine):
        times_s = {"a": machine.pcie.doorbell_ns + 1000, "b": 1340}
        return {name: {"time_s": each, "time_error": 0.1} for name, each in times_s.items()}

    result = analysed(times_of)
    assert result.sensitivity[0]["too_close"]
    assert result.verdict.endswith(
        "On time, it is too close to call, but a wins with pcie.doorbell_ns halved; "
        "b wins with pcie.doorbell_ns doubled."
    )


def test_a_run_that_the_machine_could_not_make_does_not_compete():
    result = analysed(lambda _: {"a": 2, "b": 3, "p2p": {"time_s": 1, "is_possible": False}})
    assert result.sensitivity[0]["winner"] == "a" and "p2p" not in result.verdict


def test_a_key_that_is_not_assumed_is_left_alone():
    result = analysed(lambda machine: {"a": 1, "b": machine.dram.t_rcd})
    assert result.sensitivity[0]["trials"] == [] and "as it is" in result.verdict


def test_runs_compete_on_reaching_the_target_and_on_energy():
    def times_of(machine):
        return {
            "hasty": {"time_s": 1, "metrics": {"time_to_target_s": None}, "energy_j": 200},
            "sure": {
                "time_s": 9,
                "metrics": {"time_to_target_s": 5},
                "energy_j": machine.pcie.doorbell_ns,
            },
        }

    time, energy = analysed(times_of).sensitivity
    assert (time["figure"], time["winner"]) == ("time_to_target_s", "sure")
    assert (energy["winner"], energy["changes_winner"]) == ("hasty", ["pcie.doorbell_ns"])


def test_a_trial_that_fails_is_remarked_on():
    def times_of(machine):
        if machine.pcie.doorbell_ns > 300:
            raise InputError("too slow")
        return {"a": 1, "b": 2}

    assert analysed(times_of).remarks == [
        "--sensitivity could not try pcie.doorbell_ns doubled: too slow"
    ]


@pytest.mark.parametrize("preset", ["recnmp", "server,rtx4090"])
def test_every_tried_value_is_a_valid_machine(preset):
    machine = load_machine(preset)
    for key, values in assumed_keys(machine).items():
        for value in values.values():
            assert load_machine(machine, {key: value}) != machine


def test_a_real_comparison_keeps_its_figures_and_its_winner(cli):
    trace = "zipf:alpha=0,rows=1e6,tables=2,bags=40,bag=20"
    job = f"pool {trace} --dim 32 --batch 4 --qps 1e5 --machine recnmp --json".split()
    job += "--placement", "row"
    plain, tried = cli(*job).json, cli(*job, "--sensitivity").json
    assert tried["verdict"].startswith(plain["verdict"])
    best, other = sorted(plain["runs"], key=lambda run: run["metrics"]["p99_s"])
    found = tried["sensitivity"][0]
    assert (found["winner"], found["too_close"]) == (best["name"], "too close" in plain["verdict"])
    gain = other["metrics"]["p99_s"] / best["metrics"]["p99_s"]
    assert found["gains"][other["name"]]["unchanged"] == gain
    trials = {trial["key"] for trial in found["trials"]}
    assert "host.reaction_ns" in trials and "pcie.doorbell_ns" not in trials


def test_a_constant_of_energy_is_tried_without_a_run_and_gives_what_a_run_would(cli):
    job = [
        "pool",
        "zipf:bags=8,bag=20",
        "--placement",
        "row",
        "--engine",
        "model",
        "--json",
        "--machine",
        "u280",
    ]
    _, energy = cli(*job, "--sensitivity").json["sensitivity"]
    trials = [each for each in energy["trials"] if not changes_time(each["key"])]
    assert {"card.standby_w", "energy.host_thread_w"} <= {each["key"] for each in trials}
    for trial in trials[::3]:
        runs = cli(*job, "--set", f"{trial['key']}={trial['value']}").json["runs"]
        assert trial["runs"] == pytest.approx({run["name"]: run["energy_j"] for run in runs})


def test_a_long_trace_is_read_once_and_only_its_start_is_repeated(monkeypatch):
    monkeypatch.setattr(sensitivity, "_EFFORT", 1)
    looked_up, setup = [], Setup(engine="model", timing_only=True, kept={})
    sources = ["zipf:alpha=0,bags=64,bag=10"]

    def repeat(setup):
        source = sources.pop() if sources else "gone.npz"
        result = run_pool(source, PoolJob(batch=4, placement="table"), setup)
        looked_up.append(result["host"].counters["lookups"])
        return result

    add_sensitivity(result := repeat(setup), setup, repeat)
    assert (looked_up[0], set(looked_up[1:])) == (640, {10}) and len(looked_up) < 30
    assert result.sensitivity[0]["trials"]
