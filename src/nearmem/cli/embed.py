"""Train embeddings on several devices over PCIe, with every row moved by the DMA engines.

nearmem embed codex-s --learner transe --policy frugal,bounce --devices 4 --batch 128
nearmem embed zipf:alpha=0.9,rows=1e7 --policy bounce,frugal,prefetch --devices 8
"""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from functools import partial

from nearmem.cli.flags import add_flags
from nearmem.cli.reading import add_reading_arguments
from nearmem.host_driver.data.options import ReadOptions
from nearmem.host_driver.embedding.store import Tuning
from nearmem.models.learners.base import Sizes
from nearmem.models.settings import built
from nearmem.sims.experiments.embed.settings import (
    Choices,
    EmbedSettings,
    learner_class,
    policy_classes,
)
from nearmem.sims.result import Result
from nearmem.sims.setup import Setup

ENGINES = ("rtl", "model")
METRICS = ("mrr", "hits_at_10", "rmse", "auc", "samples_per_s", "samples_per_s_per_dollar")


def add_arguments(parser: ArgumentParser) -> None:
    kinds = "triples, ratings, a click log, a trace, or a generator"
    parser.add_argument("data", metavar="DATA", help=kinds)
    add_flags(parser, EmbedSettings, Choices)
    add_reading_arguments(parser, test=True)
    add_flags(parser.add_argument_group("training", "each learner has its own defaults"), Sizes)
    add_flags(parser.add_argument_group("scheduler", "these change no trained value"), Tuning)


def simulate(args: Namespace, setup: Setup) -> Result:
    from nearmem.sims.experiments.embed.data import read_for
    from nearmem.sims.experiments.embed.run import run_embed

    learner, reading = learner_class(args.learner, args.data), built(ReadOptions, args)
    policies, tuning = policy_classes(args.policies), built(Tuning, args)
    settings = built(EmbedSettings, args, learner=learner, policies=policies, tuning=tuning)
    read = partial(read_for, learner, args.data, args.test, reading, setup.seed)
    data, test = setup.once("data", read)
    result = run_embed(data, settings, setup, test)
    result.config |= {"data": args.data, "test": args.test, "reading": asdict(reading)}
    result.config |= {"learner": args.learner or learner.name, "policy": args.policies}
    result.config |= {"optimizer": args.optimizer}
    return result
