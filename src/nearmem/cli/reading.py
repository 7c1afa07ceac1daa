"""The options of every command that reads a data file."""

from argparse import ArgumentParser

from nearmem.cli.flags import add_flags
from nearmem.host_driver.data.options import ReadOptions


def add_reading_arguments(
    parser: ArgumentParser, *, test: bool = False, hashing: bool = False
) -> None:
    """`test` adds --test, whose value is a list of files or None; `hashing` adds --hash."""
    if test:
        parser.add_argument(
            "--test",
            action="append",
            metavar="FILE",
            help="held-out data on which to measure quality; repeat it for several files",
        )
    group = parser.add_argument_group("reading files", "needed only where content leaves doubt")
    add_flags(group, ReadOptions, without=[] if hashing else ["hashed"])
