"""C programs, through the public API."""

import math
import runpy
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nearmem
from nearmem.host_driver.blocks.dpu.printing import format_log
from nearmem.models.errors import InputError
from tests import ROOT
from tests.hdl.dpu import rtl_dpus

ARITHMETIC = """
#include <math.h>
#define N 48
int64_t a[N], b[N], whole[8][N];
double x[N], y[N], real[6][N];
float p[N], q[N], single[6][N];
int main(void) {
  for (int i = dpu_tasklet(); i < N; i += DPU_TASKLETS) {
    int32_t c = a[i], d = b[i];
    whole[0][i] = (uint64_t)a[i] * b[i];
    whole[1][i] = a[i] / b[i];
    whole[2][i] = (uint64_t)a[i] % b[i];
    whole[3][i] = a[i] >> (b[i] & 63);
    whole[4][i] = dpu_mul64(c, d);
    whole[5][i] = (uint32_t)c * d;
    whole[6][i] = (uint32_t)c / (d | 1);
    whole[7][i] = x[i];
    real[0][i] = x[i] + y[i], real[1][i] = x[i] * y[i], real[2][i] = x[i] / y[i];
    real[3][i] = a[i], real[4][i] = p[i], real[5][i] = x[i] < y[i];
    single[0][i] = p[i] - q[i], single[1][i] = p[i] * q[i], single[2][i] = p[i] / q[i];
    single[3][i] = x[i], single[4][i] = sqrtf(fabsf(p[i])), single[5][i] = logf(fabsf(q[i]));
  }
}"""


def test_64_bit_and_floating_point_arithmetic(config, source):
    rng = np.random.default_rng(0)
    a, b = rng.integers(-(2**63), 2**63, (2, 48)) >> rng.integers(60, size=(2, 48))
    a[:4], b[:4] = [-(2**31), 2**31 - 1, 0xFFFF, 2**32], [-(2**31), -1, 0xFFFF, 2**31]
    b[b == 0] = 1
    x, y = rng.normal(size=(2, 48)) * 10.0 ** rng.integers(-9, 9, (2, 48))
    p, q = y.astype(np.float32), x.astype(np.float32)
    with rtl_dpus(config) as dpus:
        dpus.load(source(ARITHMETIC))
        for name, values in {"a": a, "b": b, "x": x, "y": y, "p": p, "q": q}.items():
            dpus.broadcast(name, values)
        dpus.launch()
        whole, real, single = (dpus.gather(n).reshape(-1, 48) for n in ("whole", "real", "single"))
    c, d = a.astype(np.uint32), b.astype(np.uint32)
    expected = [
        a * b,
        (a - np.fmod(a, b)) // b,
        (a.view(np.uint64) % b.view(np.uint64)).view(np.int64),
        a >> (b & 63),
        c.view(np.int32).astype(np.int64) * d.view(np.int32),
        c * d,
        c // (d | 1),
        x.astype(np.int64),
    ]
    np.testing.assert_array_equal(whole, expected)
    np.testing.assert_array_equal(real, [x + y, x * y, x / y, a, p, x < y])
    np.testing.assert_array_equal(single[:5], [p - q, p * q, p / q, q, np.sqrt(np.abs(p))])
    np.testing.assert_allclose(single[5], np.log(np.abs(q)), rtol=1e-6)


def test_mutexes_and_barriers_with_every_tasklet(config, source):
    text = """
    volatile uint32_t total; uint32_t seen[DPU_TASKLETS];
    int main(void) {
      for (int round = 1; round <= 5; round++) {
        dpu_lock(DPU_MUTEXES - 1), total += dpu_tasklet() + 1, dpu_unlock(DPU_MUTEXES - 1);
        dpu_barrier();
        seen[dpu_tasklet()] += total;
        dpu_barrier();
      }
    }"""
    with rtl_dpus(config) as dpus:
        dpus.load(source(text), tasklets=config.tasklets)
        dpus.launch()
        assert set(dpus.gather("seen")[0]) == {15 * math.comb(config.tasklets + 1, 2)}


PRINTS = {
    '"%d %u %i|%5d|%-5d|%05d|%+d", -1, -1, 7, 42, 42, 42, 42': (
        "-1 4294967295 7|   42|42   |00042|+42"
    ),
    '"%lld %llx %lu %hhd %zu", -(1LL << 40), ~0ULL, 5UL, 255, sizeof(int)': (
        "-1099511627776 ffffffffffffffff 5 -1 4"
    ),
    '"%d %.2f %e %g", 1, 3.14159f, 1e10, 0.5': "1 3.14 1.000000e+10 0.5",
    '"%s|%6.2s|%c|%%|%*d|%.*s", "né", "abc", 120, 4, 1, 1, "yz"': "né|    ab|x|%|   1|y",
    '"%#x %#o %#x %X %p", 255, 8, 0, 255, (void *)16': "0xff 010 0 FF 0x10",
}


def test_printf(source):
    calls = "".join(f'printf({arguments}), printf("\\n");' for arguments in PRINTS)
    with rtl_dpus() as dpus:
        dpus.load(source(f"#include <stdio.h>\nint main(void) {{ {calls} }}"), tasklets=1)
        for _ in range(2):
            assert dpus.launch().output[0].splitlines() == list(PRINTS.values())


def test_the_standard_headers(source):
    headers = "".join(f"#include <{name}.h>\n" for name in ("assert", "stdlib", "string"))
    text = """
    char text[8]; int n = -3;
    int main(void) {
      memset(text, 'a', abs(n)), memmove(text + 3, "bc", llabs(n)), assert(memcmp(text, "ab", -n));
      puts(text), putchar('!');
    }"""
    with rtl_dpus() as dpus:
        dpus.load(source(headers + text), tasklets=1)
        assert dpus.launch().output == {0: "aaabc\n!"}


def test_the_lines_of_tasklets_do_not_mix(source):
    with rtl_dpus() as dpus:
        dpus.load(source('int main(void) { printf("tasklet %u is here\\n", dpu_tasklet()); }'))
        lines = dpus.launch().output[0].splitlines()
    assert sorted(lines) == sorted(f"tasklet {number} is here" for number in range(16))


PIECES = [b"%", b"*", b".", b"-", b"#", b"0", b"9999", b"ll", b"\0", struct.pack("<q", -(2**31))]


@given(st.lists(st.sampled_from([*PIECES, *(bytes([c]) for c in b"dxofeascpn")]) | st.binary()))
def test_any_log_becomes_text_of_a_bounded_length(pieces):
    assert len(format_log(b"".join(pieces))) <= 11_000 * len(pieces)


@pytest.mark.parametrize("precision", [b"-", b"-3"])
def test_a_negative_precision_counts_as_none(precision):
    assert format_log(b"%#." + precision + b"o" + struct.pack("<q", 8)) == "010"


VARIABLES = """
uint8_t odd[7]; int16_t small = -3; float rate; struct { int a; char b; } pair; uint32_t runs;
DPU_MRAM int32_t far[100];
int main(void) { if (dpu_tasklet() == 0) runs++; }"""


@pytest.fixture
def dpus(source):
    with nearmem.allocate_dpus(2) as dpus:
        dpus.load(str(source(VARIABLES)))
        yield dpus


def test_variables_go_by_name_and_keep_their_values(dpus):
    dpus.scatter("far", [np.arange(3, dtype=">i4"), [7]], offset=4)
    dpus.broadcast("odd", [1, 2, 3], offset=3)
    dpus.scatter("rate", [1, 0.5])
    dpus.broadcast("pair", np.array([(5, 6)], "<i4,u1"))
    dpus.launch()
    dpus.launch()
    assert dpus.gather("far", count=4).tolist() == [[0, 0, 1, 2], [0, 7, 0, 0]]
    assert dpus.gather("odd", offset=1).tolist() == [[0, 0, 1, 2, 3, 0]] * 2
    assert [dpus.gather(name).ravel().tolist() for name in ("small", "rate", "runs")] == [
        [-3, -3],
        [1.0, 0.5],
        [2, 2],
    ]
    assert dpus.gather("pair", np.int32).tolist() == [[5, 6]] * 2
    assert dpus.account.counters["to_dpu_bytes"] == 2 * (12 + 3 + 4 + 5)


@pytest.mark.parametrize(
    ("call", "arguments", "message"),
    [
        ("gather", ["rat"], "rate"),
        ("broadcast", ["far", np.arange(4)], "far holds int32, not int64"),
        ("gather", ["rate", np.int32], "rate holds float32, not int32"),
        ("gather", ["far", "int33"], "far: .*int33"),
        ("gather", ["far", None, -1], "do not fit"),
        ("broadcast", ["small", 40_000], "small holds int16, which cannot be 40000"),
        ("broadcast", ["small", 1.5], "cannot be 1.5"),
        ("broadcast", ["rate", 1e300], "cannot be 1e"),
        ("broadcast", ["odd", "text"], "expected an array of numbers"),
        ("broadcast", ["far", np.zeros(101, np.int32)], "404 B at offset 0 do not fit in far"),
        ("broadcast", ["odd", [1], -1], "do not fit"),
        ("scatter", ["small", [1, 2, 3]], "3 arrays for 2 DPUs"),
        ("scatter", ["small", 1], "no arrays for 2 DPUs"),
        ("gather", ["far", None, [8]], "1 counts for 2 DPUs"),
        ("gather", ["far", None, [8, -1]], "count = -1"),
        ("gather", ["far", None, "all"], "count = 'all'"),
        ("gather", ["far", None, 1, 0.5], "offset = 0.5"),
        ("gather", [["far"]], "the name of a global variable"),
        ("load", [None], "a path or a list of paths"),
        ("advance", ["soon"], "duration_ps"),
        ("wait", [], "nothing to wait for"),
    ],
)
def test_a_mistake_is_named(dpus, call, arguments, message):
    with pytest.raises(InputError, match=message):
        getattr(dpus, call)(*arguments)


def test_the_host_may_work_during_a_launch(dpus):
    whole_ps = int(dpus.launch().cycles.max()) * 2857
    assert dpus.account.parts_ps["kernel"] == whole_ps
    dpus.submit()
    with pytest.raises(InputError, match="running"):
        dpus.gather("runs")
    dpus.advance(1000)
    assert dpus.wait(dpus.now_ps + 1000) == []
    assert dpus.wait()[0].values.counters["instructions"] > 0
    assert dpus.account.parts_ps["kernel"] == 2 * whole_ps - 1000


def test_the_profile_finds_each_cause_in_its_function(source):
    text = """
    static void compute(int n) { for (volatile int i = 0; i < n; i++) continue; }
    static void fetch(void) { dpu_read(dpu_scratch, dpu_heap, 2048); }
    static void queue(void) { dpu_lock(1); }
    static void meet(void) { dpu_barrier(); }
    int main(void) { queue(), compute(40), dpu_unlock(1), fetch(), meet(); }"""
    with nearmem.allocate_dpus(2) as dpus:
        for program in (VARIABLES, text):  # the first one leaves no trace
            dpus.load(source(program), tasklets=4)
            launch = dpus.launch()
        rows = {row.pop("function"): row for row in dpus.profile()}
    assert sum(row["instructions"] for row in rows.values()) == launch.counters["instructions"]
    assert sum(row["time_percent"] for row in rows.values()) == pytest.approx(100, abs=0.1)
    causes = {"compute": "running", "fetch": "dma", "queue": "mutex", "meet": "barrier"}
    for function, cause in causes.items():
        assert rows[function][f"{cause}_percent"] > 0.95 * rows[function]["time_percent"] > 10


def test_the_example(capsys):
    runpy.run_path(ROOT / "examples/histogram.py")
    assert "'function': 'count_block'" in capsys.readouterr().out


def test_some_dpus_alone_and_with_a_program_of_their_own(source):
    with nearmem.allocate_dpus(np.int64(4)) as dpus:
        dpus.load(source(VARIABLES))
        with dpus.only([3, 1]):
            dpus.scatter("runs", [30, 10])
            assert len(dpus.launch().cycles) == 2
            assert dpus.gather("runs").ravel().tolist() == [31, 11]
        assert dpus.gather("runs").ravel().tolist() == [0, 11, 0, 31]
        assert dpus.account.counters["to_dpu_bytes"] == 2 * 4
        with dpus.only(2):
            dpus.load(source('int main(void) { puts("two"); }'), tasklets=1)
            assert dpus.launch().output == {2: "two\n"}
        with pytest.raises(InputError, match="DPUs 0 and 2 hold different programs"):
            dpus.launch()
        for bad in ([], [1, 1], [4], "0", [True]):
            with pytest.raises(InputError), dpus.only(bad):
                pass


def test_a_ragged_gather_costs_its_longest_row(dpus):
    dpus.broadcast("far", np.arange(100, dtype=np.int32))
    rows = dpus.gather("far", count=[8, 64], offset=4)
    assert [row.tolist() for row in rows] == [[*range(1, 9)], [*range(1, 65)]]
    assert dpus.account.counters["from_dpu_bytes"] == 2 * 256


@pytest.mark.parametrize(
    "arguments", [{"count": True}, {"count": "2"}, {"max_cycles": "x"}, {"port": 3}]
)
def test_a_bad_allocation_is_named(arguments):
    with pytest.raises(InputError, match="expected"):
        nearmem.allocate_dpus(**arguments)


def test_x2_is_an_ordinary_register_without_the_stack_check(source):
    path = source('int main(void) { __asm__("mv t0, sp; li sp, 5; mv sp, t0" : : : "t0"); }')
    with rtl_dpus() as dpus:
        dpus.load(path, stack_check=False)
        dpus.launch()
        dpus.load(path)
        with pytest.raises(nearmem.DeviceError, match="stack overflow"):
            dpus.launch()
