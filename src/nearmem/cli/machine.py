"""Print a machine description as TOML, with every key explained.

Save it, change what you like, and pass the file to --machine. Presets and files
combine, as in server,rtx4090. With --measure, the host is this computer.
"""

from argparse import ArgumentParser, Namespace

from nearmem.cli.options import add_set_option, machine_from
from nearmem.host_driver import progress
from nearmem.models.machine import Machine, machine_toml, presets
from nearmem.models.machine.files import named_by


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("machine", nargs="?", metavar="PRESET|FILE.toml[,...]")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--list", action="store_true", help="name the presets instead")
    instead.add_argument(
        "--measure",
        action="store_true",
        help="time this computer for up to a minute, and print the keys that make it the host",
    )
    add_set_option(parser)


def run(args: Namespace) -> None:
    if args.list:
        print("\n".join(f"{name:<12}{about}" for name, about in presets().items()))
    elif args.measure:
        print(_measured(machine_from(args), args), end="")
    else:
        print(machine_toml(machine_from(args)), end="")


def _measured(base: Machine, args: Namespace) -> str:
    """--set wins over the measurement, and the measurement over the presets and files."""
    from nearmem.sims.bench.host import measure_host
    from nearmem.sims.bench.host_file import doubts, measured_machine, measured_toml

    given = named_by(None, args.set).keys
    found = measure_host(base.host.threads if "host.threads" in given else None)
    for doubt in doubts(found, measured_machine(found, base, given)):
        progress.note(doubt)
    return measured_toml(found, base, given)
