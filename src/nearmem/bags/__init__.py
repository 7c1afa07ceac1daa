"""PyTorch's `embedding_bag`, on the pooling units."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearmem.bags import arguments
from nearmem.models.arguments import switch
from nearmem.models.errors import InputError
from nearmem.models.machine.files import MachineSource, load_machine
from nearmem.sims.experiments.pool.matrix import pool_matrix
from nearmem.sims.experiments.pool.settings import PoolJob
from nearmem.sims.result import Run
from nearmem.sims.setup import Setup


@dataclass(frozen=True)
class Pooled:
    values: NDArray[np.float32]
    """A row for each bag."""
    run: Run
    """Its time, bytes, energy and bottleneck."""


def embedding_bag(
    input: Any,
    weight: Any,
    offsets: Any = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Any = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
    *,
    ranks: int = 1,
    placement: str = PoolJob.placement,
    machine: MachineSource = None,
    engine: str = Setup.engine,
    port: str | None = None,
    verify: bool = Setup.verify,
) -> Pooled:
    """Pools bags of `weight`'s rows near memory.

    The arguments up to `padding_idx` are those of `torch.nn.functional.embedding_bag`, as arrays,
    lists or CPU tensors. `weight` is float32, float16, or uint8 in the layout of PyTorch's
    `embedding_bag_byte_prepack`. The values are always float32, and carry no gradient.

    From float32 rows they are PyTorch's bit for bit, unless the table is split by row. With
    `include_last_offset`, the last bag ends at the last offset in every mode, as PyTorch's
    documentation says; PyTorch itself reads on in some modes if the input is longer.
    """
    setup = Setup(machine=load_machine(machine), engine=engine, port=port, verify=verify)
    scale_grad_by_freq = switch("scale_grad_by_freq", scale_grad_by_freq)
    sparse = switch("sparse", sparse)
    include_last_offset = switch("include_last_offset", include_last_offset)
    matrix, dim, row_format = arguments.table(weight)
    job = PoolJob(ranks=ranks, dim=dim, placement=placement, mode=mode, row_format=row_format)
    if per_sample_weights is not None and job.mode != "sum":
        raise InputError(f"per_sample_weights need mode 'sum', not {job.mode!r}")
    if job.mode == "max" and (scale_grad_by_freq or sparse):
        raise InputError("mode 'max' takes neither scale_grad_by_freq nor sparse")
    every = arguments.bags(input, offsets, per_sample_weights, include_last_offset, len(matrix))
    bags = every if padding_idx is None else arguments.without_padding(every, padding_idx)
    if max_norm is not None:
        used = arguments.every_index(input, len(matrix))
        arguments.renormalise(weight, matrix, used, max_norm, norm_type)
    fused = row_format != "fp32" or arguments.torch_fuses(weight, per_sample_weights, padding_idx)
    run = pool_matrix(matrix, bags, job, setup, fused=fused)
    return Pooled(run.arrays["pooled"], run)
