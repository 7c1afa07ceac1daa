"""`nearmem kernel`, `nearmem bench dpu`, and the errors against UPMEM's hardware."""

import re

import numpy as np
import pytest

from nearmem.host_driver.blocks.dpu import compiler
from nearmem.models.machine import Machine, load_machine
from nearmem.sims.bench.published import dpu as published
from nearmem.sims.setup import Setup
from tests import ROOT

HISTOGRAM = ROOT / "examples/histogram.c"


def test_a_kernel_takes_and_gives_arrays(cli, tmp_path):
    values = np.random.default_rng(0).integers(256, size=2000, dtype=np.uint8)
    np.save(tmp_path / "v.npy", values)
    given = "--scatter", f"values={tmp_path / 'v.npy'}", "--broadcast", "size=1000"
    out = tmp_path / "out"
    result = cli(
        "kernel", HISTOGRAM, "--dpus", 2, *given, "--gather", "counts", "--json", "--out", out
    )
    (run,) = result.json["runs"]
    expected = [np.bincount(half >> 4) for half in values.reshape(2, -1)]
    np.testing.assert_array_equal(np.load(out / "kernel.npz")["counts"], expected)
    assert run["tables"]["Output"][1] == {
        "dpu": 1,
        "text": f"{expected[1][0] / 10}% are below 16\n",
    }
    assert (run["verified"], run["link_bytes"]) == (None, 2 * (1000 + 4 + 64))
    assert sum(run["breakdown_s"].values()) == pytest.approx(run["time_s"])


def test_a_person_sees_the_output_and_the_profile(cli, source):
    path = source('int main(void) { printf("[b]%d[/b]\\n", N); }')
    shown = cli("kernel", path, "--dpus", 2, "--tasklets", 1, "-DN=6*7").out
    assert shown.startswith("[DPU 0] [b]42[/b]\n[DPU 1] [b]42[/b]\n")
    assert "printf" in shown and "fewer than 11 tasklets" in " ".join(shown.split())


@pytest.mark.parametrize(
    ("rounds", "words", "relief"),
    [(1, "starting and stopping", "dpu.launch_us=25"), (20_000, "fewer than", "dpu.clock_mhz=700")],
)
def test_relieving_the_bottleneck_shortens_the_run(cli, source, rounds, words, relief):
    path = source("int main(void) { for (volatile int i = 0; i < ROUNDS; i++); }")
    line = "kernel", path, "--tasklets", 1, f"-DROUNDS={rounds}", "--json"
    (run,), (relieved,) = (cli(*line, *more).json["runs"] for more in ((), ("--set", relief)))
    assert words in run["bottleneck"] and relieved["time_s"] < 0.7 * run["time_s"]


def test_the_compilers_warnings_are_shown_but_main_needs_no_return(
    cli, source, monkeypatch, tmp_path
):
    monkeypatch.setattr(compiler, "cached", lambda _, __, build: build(tmp_path) or tmp_path)
    outcome = cli("kernel", source("int main(void) { int spare; }"))
    assert "unused variable 'spare'" in outcome.err and "1 warning generated" in outcome.err


def test_a_fault_exits_1(cli, source):
    outcome = cli("kernel", source("int main(void) { for (;;); }"), "--max-cycles", "1e4")
    assert outcome.status == 1
    assert "halted at its limit of cycles" in outcome.err and "in main" in outcome.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["kernel", "nowhere.c"], "nowhere.c: No such file"),
        (["kernel", __file__], "expected source files named *.c"),
        (["kernel", HISTOGRAM, "--gather", "count"], "counts"),
        (["kernel", HISTOGRAM, "--gather", "counts:float32"], "holds uint32, not float32"),
        (["kernel", HISTOGRAM, "--gather", "counts:uint32:17"], "68 B at offset 0 do not fit"),
        (["kernel", HISTOGRAM, "--broadcast", "size=-1"], "cannot be -1"),
        (["kernel", HISTOGRAM, "--scatter", f"values={__file__}"], "header is cut off or damaged"),
        (["kernel", HISTOGRAM, "--dpus", "5000"], "at most 4,096"),
        (["bench", "dpu", "copy", "--block-bytes", "12"], "a multiple of 8, up to 2,048"),
        (["bench", "dpu", "red", "--size", "1e8"], "use 12 DPUs or more"),
        (["bench", "dpu", "link", "--size", "1e9"], "a bank has 67,108,864 B"),
    ],
)
def test_bad_input_exits_2(cli, arguments, message):
    outcome = cli(*arguments)
    assert outcome.status == 2 and message in outcome.err, outcome.err


@pytest.mark.parametrize("kernel", ["copy", "va", "red", "gemv"])
def test_a_benchmark_is_verified_at_a_ragged_size(cli, kernel):
    (run,) = cli("bench", "dpu", kernel, "--dpus", 3, "--size", 1001, "--json").json["runs"]
    assert run["verified"] and run["breakdown_s"]["kernel"] > 0 < run["breakdown_s"]["launch"]


@pytest.mark.parametrize(("kernel", "limit"), [("red", "instructions"), ("copy", "bank")])
def test_the_bound_is_the_busier_of_pipeline_and_bank(cli, kernel, limit):
    line = "bench", "dpu", kernel, "--size", 65536, "--set", "dpu.clock_mhz=1", "--json"
    (run,) = cli(*line).json["runs"]
    counters = run["counters"]
    bank = counters["dma_bytes"] / 2 + 22 * counters["dma_transfers"]
    cycles = {"instructions": counters["instructions"], "bank": bank}
    assert run["metrics"]["bound_s"] == pytest.approx(cycles[limit] / 1e6)
    assert run["metrics"]["bound_s"] < run["time_s"]


def mean_error(figures):
    return np.mean([abs(figure.error) for figure in figures])


def test_the_link_is_within_12_percent_and_its_benchmark_uses_the_preset_upmem(cli):
    assert mean_error(published.link_figures(Setup(machine=load_machine("upmem")))) < 0.12
    (run,) = cli("bench", "dpu", "link", "--dpus", 1024, "--size", 16384, "--json").json["runs"]
    assert run["breakdown_s"]["from_dpu"] == pytest.approx(4719e-6, rel=0.2)


def test_each_addition_is_within_20_percent_on_the_preset_upmem():
    figures = published.addition_figures(Setup(machine=load_machine("upmem")))
    assert [figure.error for figure in figures] == pytest.approx([0] * 4, abs=0.2)


@pytest.mark.parametrize(
    ("block_bytes", "tasklets", "ms"), [(8, 1, 1919), (64, 4, 201), (2048, 11, 110)]
)
def test_a_short_copy_is_within_8_percent(cli, block_bytes, tasklets, ms):
    shape = "--block-bytes", block_bytes, "--tasklets", tasklets, "--size", 31 << 12
    (run,) = cli("bench", "dpu", "copy", *shape, "--json").json["runs"]
    assert 256e3 * run["breakdown_s"]["kernel"] == pytest.approx(ms, rel=0.08)


def test_the_shortest_reduction_is_within_10_percent(cli):
    (run,) = cli("bench", "dpu", "red", "--size", 524288 // 4, "--json").json["runs"]
    parts_s = run["breakdown_s"]
    assert parts_s["kernel"] + parts_s["launch"] == pytest.approx(3.338e-3, rel=0.1)


@pytest.mark.full
def test_every_published_figure():
    figures = list(published.figures(Machine()))

    def error_of(*words):
        return mean_error(each for each in figures if any(word in each.what for word in words))

    assert error_of("blocks") < 0.08
    assert error_of("red,") < 0.10
    assert error_of("red,", "va,", "gemv,") < 0.31
    assert error_of("red on upmem", "va on upmem") < 0.12


def test_printf_has_inttypes_and_cannot_steer_the_terminal(cli, source):
    text = '#include <inttypes.h>\nint main(void) { printf("%" PRIu64 "\\033[2J\\r", 1ull << 40); }'
    assert cli("kernel", source(text), "--tasklets", 1).out.startswith("1099511627776\\x1b[2J\\r\n")


def test_some_dpus_flags_a_ragged_gather_and_energy(cli, source):
    given = "--dpus", 4, "--only", "0,2-3", "--cflags=-DA=1 -DB=2", "--gather", "x:int32:1,0,2"
    (run,) = cli("kernel", source("int x[] = {A, B}; int main(void) {}"), *given, "--json").json[
        "runs"
    ]
    assert [(row["dpu"], row["values"]) for row in run["tables"]["Gathered"]] == [
        (0, "1"),
        (2, ""),
        (3, "1 2"),
    ]
    assert (
        run["energy_j"] == pytest.approx(sum(run["energy_parts_j"].values()))
        and run["energy_j"] > 0
    )


def test_an_image_holds_what_the_driver_loads(cli, source, tmp_path):
    path = source("int x = 0x1234; DPU_MRAM int far[2]; int main(void) { for (;;); }")
    assert cli("kernel", path, "--image", tmp_path / "image", "--no-stack-check").status == 0
    header, program = (
        (tmp_path / "image/dpu_image.h").read_text(),
        compiler.compile_program(path, Machine().dpu),
    )
    arrays = {
        name: re.findall(r"0x\w+", body)
        for name, body in re.findall(r"(?s)image_(\w+)\[\] = (.*?);", header)
    }
    assert [int(word, 0) for word in arrays["iram"]] == np.frombuffer(program.code, "<u4").tolist()
    assert (arrays["wram"][0], arrays["stack_limit"]) == ("0x00001234", ["0x00000000"] * 16)
    assert "WRAM_OFFSET_x 0x0\n" in header and "MRAM_OFFSET_far 0x0\n" in header
