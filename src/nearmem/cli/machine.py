"""Print a machine description as TOML, with every key explained.

Save it, change what you like, and pass the file to --machine. Presets and files
combine, as in server,rtx4090.
"""

from argparse import ArgumentParser, Namespace

from nearmem.cli.options import add_set_option, machine_from
from nearmem.models.machine import machine_toml, presets


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("machine", nargs="?", metavar="PRESET|FILE.toml[,...]")
    parser.add_argument("--list", action="store_true", help="name the presets instead")
    add_set_option(parser)


def run(args: Namespace) -> None:
    if args.list:
        print("\n".join(f"{name:<12}{about}" for name, about in presets().items()))
    else:
        print(machine_toml(machine_from(args)), end="")
