"""How fast each simulator runs each block."""

WAYS = (
    *("simd", "verilator", "cxxrtl", "bare", "amaranth", "icarus"),
    *("two-cores", "wide", "model", "tenfold"),
)
