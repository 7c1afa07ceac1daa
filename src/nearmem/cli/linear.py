"""Trains logistic regression or a linear SVM in fixed point, on DPUs.

  nearmem linear a9a --test a9a.t --algo admm,ma-sgd,ga-sgd,cpu --dpus 16

The baseline `cpu` trains on the same data on the machine's own CPU, which is modelled.

In place of a file, a generator will do. With --engine model --timing-only it may be of any size:

  dense:samples=4096,features=64
  sparse:samples=4096,features=1000,nonzeros=39,alpha=1.5
  per_dpu=N in place of samples=N grows with --dpus
"""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from nearmem.cli.flags import add_flags
from nearmem.cli.reading import add_reading_arguments
from nearmem.host_driver.data.options import ReadOptions
from nearmem.host_driver.linear.settings import Settings, Steps
from nearmem.models.errors import InputError
from nearmem.models.settings import built
from nearmem.sims.experiments.linear.settings import Runs
from nearmem.sims.result import Result
from nearmem.sims.setup import Setup

METRICS = ("accuracy", "auc", "time_to_target_s")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("train", metavar="TRAIN", help="a file of two classes, or a generator")
    add_reading_arguments(parser, test=True, hashing=True)
    add_flags(parser.add_argument_group("training"), Runs, Settings)
    add_flags(parser.add_argument_group("tuning", "the defaults come from the data"), Steps)


def simulate(args: Namespace, setup: Setup) -> Result:
    from nearmem.host_driver import data
    from nearmem.sims.experiments.linear.run import train_linear

    settings, options = built(Settings, args), built(ReadOptions, args)
    train, test = args.train, None
    if not data.is_generator(train):
        train, test = setup.once("data", lambda: data.read_labelled(args.train, args.test, options))
    elif args.test:
        raise InputError("a generator makes its own test samples, so --test has no use")
    result = train_linear(train, test, args.algo, settings, setup, scheduler=args.scheduler)
    files = {"train": args.train, "test": args.test, "algo": args.algo}
    result.config |= files | {"reading": asdict(options)}
    return result
