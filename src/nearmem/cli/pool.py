"""Pool a trace's embedding rows on the host, and near memory.

nearmem pool zipf:alpha=0.9,rows=1e7,tables=8,bags=512,bag=80 --ranks 8 --dim 64
nearmem pool trace.npz --train --optimizer rowwise-adagrad --engine model
nearmem pool trace.npz --machine server --placement hybrid --batch 8 --qps 2e5
"""

from argparse import ArgumentParser, Namespace

from nearmem.cli.flags import add_flags
from nearmem.cli.reading import add_reading_arguments
from nearmem.host_driver.data.options import ReadOptions
from nearmem.models.settings import built
from nearmem.sims.experiments.pool.settings import PoolJob
from nearmem.sims.result import Result
from nearmem.sims.setup import Setup

TRACES = (
    "a log with columns of ids, indices with offsets (.npz, .pt, safetensors), "
    "or a generator: zipf:… or mlperf:…"
)
METRICS = (
    *("bound_s", "samples_per_s", "p50_s", "p99_s", "max_qps", "fetched_bytes", "used_bytes"),
    *("cache_hit_rate", "host_share", "imbalance"),
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("trace", metavar="TRACE", help=TRACES)
    add_flags(parser, PoolJob)
    add_reading_arguments(parser)


def simulate(args: Namespace, setup: Setup) -> Result:
    from nearmem.sims.experiments.pool.run import run_pool

    return run_pool(args.trace, built(PoolJob, args), setup, built(ReadOptions, args))
