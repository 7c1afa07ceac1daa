"""Train embeddings on several devices over PCIe, with every row moved by the DMA engines.

nearmem embed codex-s --learner transe --policy frugal,bounce --devices 4 --batch 128
nearmem embed zipf:alpha=0.9,rows=1e7 --policy bounce,frugal,prefetch --devices 8
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from nearmem.cli.reading import add_reading_arguments
from nearmem.cli.values import count, number, one_of, some_of
from nearmem.host_driver.data.options import ReadOptions
from nearmem.models.settings import taken
from nearmem.sims.own_code import names_file

if TYPE_CHECKING:
    from nearmem.sims.result import Result
    from nearmem.sims.setup import Setup

ENGINES = ("rtl", "model")
METRICS = (
    "mrr",
    "hits_at_10",
    "rmse",
    "auc",
    "samples_per_s",
    "samples_per_s_per_dollar",
)
# Named here so that --help need not import them; a test holds these to the real ones.
LEARNERS = ("transe", "mf", "dlrm", "lookup")
POLICIES = (
    "bounce",
    "p2p",
    "pooled-bounce",
    "pooled-p2p",
    "write-through",
    "fifo",
    "frugal",
    "prefetch",
)
OPTIMIZERS = ("sgd", "rowwise-adagrad", "adagrad")
_TUNING = {
    "lookahead": "steps whose keys are known, the running one included (default: 10)",
    "backlog": "steps' worth of writes that a device may have pending (default: 8)",
    "chunk_kib": "the most that one flush carries (default: 128)",
    "checkpoint_steps": "with --out: steps between checkpoints (default: a million keys' worth)",
}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", help="triples, ratings, a click log, a trace, or a generator")
    add(
        "--learner",
        type=_name_or_file("learner", LEARNERS),
        metavar="|".join([*LEARNERS, "FILE.py"]),
        help="what to train (default: transe for a folder, lookup for a generator)",
    )
    add(
        "--policy",
        type=_policies,
        default=["frugal"],
        metavar="A,B,…",
        help=f"one run each, of {', '.join(POLICIES)}, or your own FILE.py (default: frugal)",
    )
    add("--devices", type=count, default=4, metavar="N", help="1 to 64 (default: 4)")
    add(
        "--host-memory",
        type=some_of("host memory", ("plain", "pool", "cpu")),
        default=["plain"],
        metavar="plain|pool|cpu",
        help="who pools the host's table: the devices, the pooling units or the host's CPU; "
        "several give a run each (default: plain)",
    )
    add("--ranks", type=count, metavar="R", help="of the host's DRAM (default: the machine's own)")
    add_reading_arguments(parser, test=True)

    add = parser.add_argument_group("training", "each learner has its own defaults").add_argument
    add("--dim", type=count, metavar="D", help="floats in a row")
    add("--batch", type=count, metavar="B", help="samples a step on each device")
    add("--steps", type=count, metavar="S", help="steps to train for")
    add(
        "--optimizer",
        type=_name_or_file("optimizer", OPTIMIZERS),
        default="sgd",
        metavar="|".join([*OPTIMIZERS, "FILE.py"]),
        help="the tables' update rule; dense parameters take SGD (default: sgd)",
    )
    add("--rate", type=number, help="the learning rate")

    add = parser.add_argument_group("scheduler", "these change no trained value").add_argument
    for name, meaning in _TUNING.items():
        add(f"--{name.replace('_', '-')}", type=count, metavar="N", help=meaning)


def simulate(args: Namespace, setup: "Setup") -> "Result":
    from nearmem.host_driver.embedding.store import Tuning
    from nearmem.sims.experiments.embed.data import read_for
    from nearmem.sims.experiments.embed.run import run_embed
    from nearmem.sims.experiments.embed.settings import EmbedSettings, learner_class, policy_classes

    learner, reading = learner_class(args.learner, args.data), taken(ReadOptions, args)
    settings = EmbedSettings(
        learner=learner,
        policies=policy_classes(args.policy),
        devices=args.devices,
        batch=args.batch,
        dim=args.dim,
        steps=args.steps,
        rate=args.rate,
        optimizer=args.optimizer,
        host_memory=args.host_memory,
        ranks=args.ranks,
        tuning=Tuning(**{name: value for name in _TUNING if (value := getattr(args, name))}),
    )
    data, test = read_for(learner, args.data, args.test, reading, setup.seed)
    result = run_embed(data, settings, setup, test)
    result.config |= {"data": args.data, "test": args.test, "reading": asdict(reading)}
    result.config |= {"learner": args.learner or learner.name, "policy": args.policy}
    result.config |= {"optimizer": args.optimizer}
    return result


def _name_or_file(kind: str, known: Sequence[str]) -> Callable[[str], str]:
    return lambda text: text.strip() if names_file(text) else one_of(kind, known)(text)


def _policies(text: str) -> list[str]:
    parse = _name_or_file("policy", POLICIES)
    return list(dict.fromkeys(map(parse, text.strip(", ").split(","))))
