"""The multiply-add's RTL against C's `fmaf`, on more than ten million inputs."""

import ctypes
from pathlib import Path

import numpy as np
import pytest

from nearmem.hdl.lib.netlist import to_rtlil
from nearmem.hdl.pool.multiply_add import LATENCY_CYCLES, MultiplyAdd
from nearmem.host_driver.cache import cached
from nearmem.models.reference.pool.fma import fma
from nearmem.sims.native import adapter
from nearmem.sims.native.backends import CXX, find_backend
from nearmem.sims.native.compiler import find_compiler
from nearmem.sims.native.options import NativeOptions

COUNT = 1_000_000


@pytest.fixture(scope="module")
def check():
    backend, compiler = find_backend(NativeOptions()), find_compiler()
    netlist, pins = to_rtlil(MultiplyAdd(), "top", reset=False)
    header = adapter.rtl_header(pins, list(map(backend.storage_bits, pins)))
    pin_list = adapter.pin_list(list(map(backend.pin_entry, pins)))
    bench = Path(__file__).with_name("multiply_add_bench.cpp")

    def build(folder):
        (folder / "rtl.h").write_text(header)
        (folder / "pins.inc").write_text(pin_list)
        backend.compile(netlist, compiler, folder)
        sources = [bench, *folder.glob("*.o")]
        compiler.run(folder, "-shared", "-I.", f"-I{CXX}", *sources, "-o", "bench.so")

    inputs = [netlist, header, pin_list, bench, Path(__file__), *sorted(CXX.glob("*.h"))]
    inputs += [*backend.recipe, backend.version, compiler.identity]
    library = ctypes.CDLL(str(cached("multiply-add", inputs, build) / "bench.so"))

    def call(function, operands, *more):
        arrays = [*map(np.ascontiguousarray, operands), np.empty(len(operands[0]), np.uint32)]
        function(ctypes.c_size_t(len(operands[0])), *(array.ctypes for array in arrays), *more)
        return arrays[-1]

    def check(a, b, c, wired=None, boost=0):
        """`wired` is what the RTL gets in place of `a`."""
        ours = call(library.from_rtl, (a if wired is None else wired, b, c), boost, LATENCY_CYCLES)
        theirs = call(library.from_c, (a, b, c))
        nans = np.isnan(floats(theirs))  # C leaves open which NaN it is
        theirs[nans] = bits(fma(*(floats(each[nans]) for each in (a, b, c))))
        wrong = np.flatnonzero(ours != theirs)[:5]
        assert not [[f"{each[i]:08x}" for each in (a, b, c, ours, theirs)] for i in wrong]

    return check


def floats(words):
    return words.view(np.float32)


def bits(values):
    return np.asarray(values, np.float32).view(np.uint32)


def words(rng):
    return rng.integers(2**32, size=COUNT, dtype=np.uint32)


def numbers(rng, exponents):
    """Half of the significands are runs of ones and zeros, which make ties and long carries."""
    shifts = rng.integers(25, size=(3, COUNT), dtype=np.uint32)
    runs = np.bitwise_xor.reduce((np.uint32(1) << shifts) - np.uint32(1))
    significands = np.where(
        rng.random(COUNT) < 0.5, runs, words(rng) >> shifts[0] // 22 * shifts[1]
    )
    fields = np.clip(exponents, 0, 254).astype(np.uint32)
    return words(rng) & 0x8000_0000 | fields << 23 | significands & 0x7F_FFFF


def exponents_of(values):
    return (values >> 23 & 0xFF).astype(np.int32)


def addends_near(rng, a, b, reach):
    exponents = exponents_of(a) + exponents_of(b) - 127
    return numbers(rng, exponents + rng.integers(-reach, reach + 1, COUNT))


def factors_making(rng, least, most):
    """Two factors whose product has a biased exponent from `least` to `most`."""
    a = numbers(rng, rng.integers(-30, 255, COUNT))
    return a, numbers(rng, rng.integers(least, most + 1, COUNT) + 127 - exponents_of(a))


def test_every_combination_of_edge_values(check):
    significands = np.array([0, 1, 0x3F_FFFF, 0x40_0000, 0x40_0001, 0x7F_FFFF], np.uint32)
    exponents = np.array([0, 1, 2, 24, 103, 126, 127, 128, 151, 253, 254, 255], np.uint32)
    values = (exponents[:, None] << 23 | significands).ravel()
    values = np.concatenate([values, values | 0x8000_0000])
    check(*(grid.ravel() for grid in np.meshgrid(values, values, values)))


def test_random_bits(check, rng):
    check(words(rng), words(rng), words(rng))


@pytest.mark.parametrize(
    ("least", "most", "reach"),
    [(1, 254, 70), (1, 254, 3), (-40, 30, 30), (245, 260, 8)],
    ids=["every alignment", "close exponents", "underflow", "overflow"],
)
def test_products_and_addends_that_overlap(check, rng, least, most, reach):
    a, b = factors_making(rng, least, most)
    check(a, b, addends_near(rng, a, b, reach))


@pytest.mark.parametrize(("least", "most"), [(1, 254), (-5, 60)], ids=["normal", "tiny"])
def test_cancellation(check, rng, least, most):
    a, b = factors_making(rng, least, most)
    with np.errstate(all="ignore"):
        opposite = bits(-floats(a) * floats(b))
    check(a, b, opposite ^ words(rng) >> rng.integers(12, 36, COUNT, dtype=np.uint32))


def test_a_boost_widens_fp16(check, rng):
    halves = (words(rng) % 0x7C00 | words(rng) & 0x8000).astype(np.uint16)
    a, b = bits(halves.view(np.float16)), numbers(rng, rng.integers(-30, 255, COUNT))
    wired = (a & 0x8000_0000) | (halves & 0x7FFF).astype(np.uint32) << 13
    check(a, b, addends_near(rng, a, b, 50), wired, boost=112)


def test_a_boost_widens_bytes(check, rng):
    wired = words(rng) & 0xFF
    a, b = bits(wired), numbers(rng, rng.integers(-30, 255, COUNT))
    check(a, b, addends_near(rng, a, b, 50), wired, boost=149)
