"""Pool a trace's embedding rows on the host, and near memory.

nearmem pool zipf:alpha=0.9,rows=1e7,tables=8,bags=512,bag=80 --ranks 8 --dim 64
nearmem pool trace.npz --train --optimizer rowwise-adagrad --engine model
nearmem pool trace.npz --machine server --placement hybrid --batch 8 --qps 2e5
"""

from argparse import ArgumentParser, Namespace
from dataclasses import fields
from typing import Any

from nearmem.cli.reading import add_reading_arguments, read_options
from nearmem.cli.values import count, number, one_of
from nearmem.host_driver.pooling.placement import PLACEMENTS
from nearmem.models.optimizers import OPTIMIZERS
from nearmem.models.tables import ROW_FORMATS
from nearmem.sims.experiments.pool.settings import BATCH, DIM, MODES, PoolJob
from nearmem.sims.result import Result
from nearmem.sims.setup import Setup

METRICS = (
    *("bound_s", "p50_s", "p99_s", "max_qps", "fetched_bytes", "used_bytes"),
    *("cache_hit_rate", "host_share", "imbalance"),
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "trace",
        metavar="TRACE",
        help="an .npz of indices with offsets or lengths, a click log, a LIBSVM file, "
        "or a generator: zipf:… or mlperf:…",
    )

    def add(flag: str, text: str, otherwise: str = "", **options: Any) -> None:
        default = getattr(PoolJob, flag.replace("-", "_"))
        parser.add_argument(
            f"--{flag}",
            default=default,
            help=f"{text} (default: {otherwise or default})",
            **options,
        )

    add("ranks", "DRAM ranks, over all channels", "the machine's", type=count, metavar="R")
    add("dim", "values in a row", f"the trace's own widths, or {DIM}", type=count, metavar="D")
    for flag, text, known in (
        ("placement", "how tables are spread over the ranks", PLACEMENTS),
        ("mode", "how a bag's rows are pooled", MODES),
        ("row-format", "how rows are stored", ROW_FORMATS),
    ):
        add(flag, text, type=one_of(flag.replace("-", " "), known), metavar="|".join(known))
    together = "bags of each table that are submitted together"
    add("batch", together, f"a recorded model's own, or {BATCH}", type=count, metavar="B")
    parser.add_argument("--train", action="store_true", help="update the rows after each batch")
    add("rate", "with --train: the learning rate", type=number)
    add("optimizer", "with --train: the update rule", metavar="|".join([*OPTIMIZERS, "FILE.py"]))
    arriving = "batches arrive at random at this rate, whether or not earlier ones have finished"
    add("qps", arriving, "back to back", type=number, metavar="Q")
    add_reading_arguments(parser)


def simulate(args: Namespace, setup: Setup) -> Result:
    from nearmem.sims.experiments.pool.run import run_pool

    job = PoolJob(**{each.name: getattr(args, each.name) for each in fields(PoolJob)})
    return run_pool(args.trace, job, setup, read_options(args))
