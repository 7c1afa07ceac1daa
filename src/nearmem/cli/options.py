"""The options that commands share."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace, _ArgumentGroup
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from nearmem.cli.flags import add_flag, add_flags, reader
from nearmem.models.errors import InputError
from nearmem.models.machine import Machine, load_machine
from nearmem.models.settings import built, declared, one_of, whole
from nearmem.sims.native.options import NativeOptions, Waves
from nearmem.sims.setup import Setup, Simulation


def add_machine_options(parser: ArgumentParser, default: str | None = None) -> None:
    group = parser.add_argument_group("machine")
    group.add_argument(
        "--machine",
        default=default,
        metavar="PRESET|FILE.toml",
        help="the machine description; `nearmem machine --list` names the presets"
        + f" (default: {default})" * bool(default),
    )
    add_set_option(group)


def add_set_option(parser: ArgumentParser | _ArgumentGroup) -> None:
    parser.set_defaults(start="default")  # a sweep of format 1 has another
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="SECTION.KEY=VALUE",
        help="change one key of the machine description; may be repeated",
    )


def machine_from(args: Namespace) -> Machine:
    return load_machine(args.machine, args.set, start=args.start)


def add_common_options(
    parser: ArgumentParser,
    engines: Sequence[str],
    machine: str | None = None,
    *,
    compares: bool = False,
) -> None:
    add_machine_options(parser, machine)
    parser.set_defaults(waves=None, sensitivity=False)
    group = parser.add_argument_group("simulation")
    engine = declared(Setup)["engine"]._replace(default=engines[0], kind=one_of(engines))
    add_flag(group, "engine", engine)
    needs = {"timing_only": "model", "port": "board"}
    add_flags(group, Setup, without=[name for name in needs if needs[name] not in engines])
    add_flags(group, Simulation, without=["engine", "seed"])
    if compares:
        group.add_argument(
            "--sensitivity",
            action="store_true",
            help="repeat the comparison in the model, with each assumed key halved and doubled",
        )

    add = parser.add_argument_group("output").add_argument
    add("--json", action="store_true", help="print the result as JSON, and nothing else")
    add("--out", type=Path, metavar="DIR", help="save the result, arrays, report and timeline")
    add("--resume", action="store_true", help="go on from the checkpoints in --out")
    if "rtl" in engines:
        add(
            "--waves",
            nargs="?",
            const="0",
            type=_window,
            metavar="UNIT[:FIRST[:CYCLES]]",
            help="write waves.vcd into --out: one instance, from a cycle on (default: 0:0:10000)",
        )


def setup_from(args: Namespace) -> Setup:
    for flag in ("resume", "waves"):
        if getattr(args, flag) and args.out is None:
            raise InputError(f"--{flag} needs --out DIR")
    native = NativeOptions(waves=args.waves and Waves(args.out / "waves.vcd", *args.waves))
    setup = partial(built, Setup, args, native=native, kept={} if args.sensitivity else None)
    if not args.out:
        return setup(machine=machine_from(args))
    from nearmem.sims.checkpoints.folder import Checkpoints  # a run without --out starts sooner

    checkpoints = Checkpoints(args.out, args.machine, args.set)
    return setup(machine=checkpoints.machine, checkpoints=checkpoints)


def _window(text: str) -> list[int]:
    numbers = list(map(reader("number", whole(least=0)), text.split(":")))
    if len(numbers) > 3 or max(numbers) >= 2**63 or numbers[2:] == [0]:
        raise ArgumentTypeError(f"expected UNIT[:FIRST[:CYCLES]], not {text!r}")
    return numbers
