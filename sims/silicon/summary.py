"""What the user is told of a block in silicon."""

from nearmem.sims.report.tables import TextTable
from nearmem.sims.silicon.estimate import Silicon


def tables(result: Silicon) -> list[TextTable]:
    verdict = "meets" if result.meets_timing else "MISSES"
    gates = sum(result.cells.values()) - result.flip_flops
    figures = [
        [
            "logic_mm2",
            f"{result.logic_mm2:.4g}",
            f"{gates:,} gates, {result.flip_flops:,} flip-flops",
        ],
        ["fmax_mhz", f"{result.fmax_mhz:.1f}", f"{verdict} the machine's {result.clock_mhz:g} MHz"],
        ["sram_bits", f"{result.sram_bits:,}", "in the memories below"],
        [
            "sram_mm2",
            f"{result.sram_mm2:.4g}",
            f"at {result.sram_um2_per_bit:.3g} µm² a bit and port",
        ],
    ]
    paths = [
        [f"{path.start}\n→ {path.end}", str(path.gates)]
        + [f"{ps:.0f}" for ps in (path.clock_to_q_ps, path.logic_ps, path.setup_ps, path.period_ps)]
        for path in result.paths
    ]
    memories = [
        [
            each.module,
            f"{each.words:,}",
            str(each.width),
            each.ports,
            f"{each.bits:,}",
            f"{mm2:.3g}",
        ]
        for each in result.memories
        for mm2 in [result.memory_mm2(each)]
    ]
    times = ["clock_to_q_ps", "logic_ps", "setup_ps", "period_ps"]
    return [
        TextTable(f"{result.block}, before layout", ["figure", "value", ""], figures),
        TextTable("Critical path", ["from → to", "gates", *times], paths),
        TextTable("Memories", ["module", "words", "width", "ports", "bits", "mm2"], memories),
    ]


ASSUMPTIONS = (
    "These figures are before layout: they have no wires, no clock tree and no empty space. "
    "The block's ports and the memories' pins are timed as flip-flops, and a real SRAM is slower. "
    "Smaller memories, and those that are read without a clock, count as logic. "
    "The density of SRAM is assumed; give your own with --sram-um2-per-bit."
)
