"""Trains logistic regression or a linear SVM in fixed point, on DPUs.

  nearmem linear a9a --test a9a.t --algo admm,ma-sgd,ga-sgd --dpus 16

In place of a file, a generator will do. With --engine model --timing-only it may be of any size:

  dense:samples=4096,features=64
  sparse:samples=4096,features=1000,nonzeros=39,alpha=1.5
  per_dpu=N in place of samples=N grows with --dpus
"""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from dataclasses import asdict, fields
from typing import TYPE_CHECKING

from nearmem.cli.reading import add_reading_arguments
from nearmem.cli.values import count, number, one_of
from nearmem.host_driver.data.options import ReadOptions
from nearmem.host_driver.linear.settings import (
    ALGORITHM_NAMES,
    EPOCH,
    LOSSES,
    PENALTIES,
    QUALITIES,
    SHARDS,
    Settings,
)
from nearmem.models.errors import InputError
from nearmem.models.settings import taken
from nearmem.sims.own_code import names_file

if TYPE_CHECKING:
    from nearmem.sims.result import Result
    from nearmem.sims.setup import Setup

METRICS = ("accuracy", "auc", "time_to_target_s")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("train", metavar="TRAIN", help="a file of two classes, or a generator")
    add_reading_arguments(parser, test=True, hashing=True)

    add = parser.add_argument_group("training").add_argument
    add(
        "--algo",
        type=_algorithms,
        default=["admm"],
        metavar=",".join(ALGORITHM_NAMES),
        help="one run for each; FILE.py for your own (default: admm)",
    )
    add("--loss", type=one_of("loss", LOSSES), metavar="|".join(LOSSES), help="(default: lr)")
    add("--dpus", type=count, metavar="N", help="(default: %(default)s)")
    add("--epochs", type=count, metavar="E", help="(default: %(default)s)")
    add(
        "--local-steps",
        type=_local_steps,
        metavar="N|epoch",
        help="steps that a DPU takes under ma-sgd between two averages (default: 1)",
    )
    add(
        "--shards",
        type=one_of("shards", SHARDS),
        metavar="|".join(SHARDS),
        help="sorted deals the samples out by label, so that the DPUs' data differ "
        "(default: shuffled)",
    )
    add(
        "--class-weight",
        type=_class_weight,
        metavar="balanced|NEG,POS",
        help="what each class's samples count for (default: 1,1)",
    )
    add(
        "--target",
        type=_target,
        metavar="accuracy=A|auc=A",
        help="report the time to this quality (default: an AUC 0.005 below the best)",
    )
    add(
        "--scheduler",
        metavar="ADDRESS",
        help="spread the DPUs' RTL over the workers of a Dask cluster, as tcp://HOST:PORT",
    )

    add = parser.add_argument_group("tuning", "the defaults come from the data").add_argument
    add("--batch", type=count, metavar="B", help="samples that one DPU takes in a step")
    add("--rate", type=number, help="the first epochs' step size")
    add(
        "--penalty",
        type=one_of("penalty", PENALTIES),
        metavar="|".join(PENALTIES),
        help="(default: l1 for lr under admm, else l2)",
    )
    add("--strength", type=number, metavar="LAMBDA", help="of the penalty (default: 1/samples)")
    add("--rho", type=number, help="how firmly ADMM holds each DPU to the consensus")
    add("--pull-period", type=count, metavar="N", help="steps between two pulls towards it")
    add("--relaxation", type=number, help="ADMM's; 1 turns it off (default: %(default)s)")
    add("--no-scale", dest="scale", action="store_false", help="leave the features as they are")
    add("--tasklets", type=count, metavar="T", help="(default: 16)")
    parser.set_defaults(**asdict(Settings()))


def simulate(args: Namespace, setup: Setup) -> Result:
    from nearmem.host_driver import data
    from nearmem.sims.experiments.linear.run import train_linear

    settings = Settings(**{each.name: getattr(args, each.name) for each in fields(Settings)})
    options = taken(ReadOptions, args)
    if not data.is_generator(args.train):
        train, test = data.read_labelled(args.train, args.test, options)
        result = train_linear(train, test, args.algo, settings, setup, scheduler=args.scheduler)
    elif args.test:
        raise InputError("a generator makes its own test samples, so --test has no use")
    else:
        result = train_linear(
            args.train, None, args.algo, settings, setup, scheduler=args.scheduler
        )
    files = {"train": args.train, "test": args.test, "algo": args.algo}
    result.config |= files | {"reading": asdict(options)}
    return result


def _algorithms(text: str) -> list[str]:
    built_in = one_of("algorithm", ALGORITHM_NAMES)
    names = (each if names_file(each) else built_in(each) for each in text.split(","))
    return list(dict.fromkeys(names))


def _local_steps(text: str) -> int | str:
    if text.strip().lower() == EPOCH:
        return EPOCH
    try:
        return count(text)
    except ArgumentTypeError:
        raise ArgumentTypeError(f"expected 1 or more, or {EPOCH}, not {text!r}") from None


def _class_weight(text: str) -> str | tuple[float, ...]:
    if text.strip().lower() == "balanced":
        return "balanced"
    if text.count(",") != 1:
        raise ArgumentTypeError(f"expected balanced, or two numbers such as 1,3, not {text!r}")
    return tuple(map(number, text.split(",")))


def _target(text: str) -> tuple[str, float]:
    quality, _, level = text.rpartition("=")
    return one_of("quality", QUALITIES)(quality or "accuracy"), number(level)
