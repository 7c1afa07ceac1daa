"""Build a block for an FPGA board, and report its area, Fmax and critical path.

An ECP5 board gets a bitstream; a Xilinx board gets a Vivado project, and the area that Yosys
finds. The DPU and the pooling unit get a UART bridge, for `--engine board`. The machine is the
preset `fpga` unless another is given. Needs the `fpga` extra.
"""

import json
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path

from nearmem.cli.flags import add_flags, reader
from nearmem.cli.options import add_machine_options, machine_from
from nearmem.hdl.fpga.boards import BOARDS, RESOURCE_NAMES
from nearmem.hdl.lib.design import BLOCKS
from nearmem.models.settings import built, one_of
from nearmem.sims.fpga.synthesis import Synthesis, SynthJob, synthesize


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("block", type=reader("block", one_of(BLOCKS)), metavar="|".join(BLOCKS))
    add("--board", type=reader("board", one_of(BOARDS)), required=True, metavar="|".join(BOARDS))
    add_flags(parser, SynthJob)
    add("--out", type=Path, metavar="DIR", help="where to write (default: build/BLOCK-BOARD)")
    add("--json", action="store_true", help="print the result as JSON, and nothing else")
    add_machine_options(parser, default="fpga")


def run(args: Namespace) -> None:
    out = args.out or Path("build") / f"{args.block}-{args.board}"
    job = asdict(built(SynthJob, args))
    result = synthesize(args.block, args.board, out, machine=machine_from(args), **job)
    print(json.dumps(result.to_json(), indent=1) if args.json else _describe(result, out))


def _describe(result: Synthesis, out: Path) -> str:
    board = BOARDS[result.board]
    lines = [f"{result.block} on {board.title}, at {result.clock_mhz} MHz", ""]
    lines += [
        f"{name:<12}{used:>8,} of {offered:>7,}  {used / offered:>4.0%}"
        for name, used, offered in zip(RESOURCE_NAMES, result.area, board.capacity, strict=True)
    ]
    if (path := result.critical_path) is None:
        rest = "Vivado" if board.family == "series7" else "Yosys, nextpnr and ecppack"
        return "\n".join([*lines, "", f"In {out}, `sh build_top.sh` builds the rest with {rest}."])
    verdict = "meets timing" if result.meets_timing else "MISSES timing; lower --clock-mhz"
    lines += [
        f"{'Fmax':<12}{result.fmax_mhz:>8} MHz: {verdict}",
        "",
        f"Critical path: {path.logic_ns} ns of logic and {path.routing_ns} ns of routing",
        f"  from {path.start}",
        f"  to   {path.end}",
        f"Bitstream: {out / 'top.bit'}",
    ]
    return "\n".join(lines)
