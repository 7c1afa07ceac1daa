"""Short RTL runs of the kernel on one DPU, to which its timing is fitted."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nearmem.hdl.dpu.interface import RETIRED, SPECIAL_OPCODE, Space, Special
from nearmem.host_driver.blocks.dpu.driver import DpuDriver
from nearmem.host_driver.blocks.dpu.program import Program
from nearmem.host_driver.linear.formats import Array
from nearmem.host_driver.linear.job import load_shards
from nearmem.host_driver.linear.layout import HEAP, Command, Kernel, Layout
from nearmem.host_driver.linear.shards import Shards
from nearmem.host_driver.linear.synthetic import Synthetic
from nearmem.host_driver.linear.work import WorkCounts
from nearmem.models.machine import Machine
from nearmem.models.machine.dpu import DpuConfig
from nearmem.models.timing.dpu.kernel import Phase
from nearmem.sims.blocks.dpu.model.phases import Phases
from nearmem.sims.blocks.dpu.native import open_bus

# Features, non-zeros in a sample, batch, and batches.
DENSE_SHAPES = (
    *((7, None, 1, 32), (200, None, 1, 16), (2600, None, 1, 2), (30, None, 3, 32)),
    *((520, None, 2, 4), (90, None, 8, 8), (12, None, 16, 16), (150, None, 16, 3)),
    *((3, None, 64, 8), (50, None, 40, 3)),
    # In these long steps, a kernel with the dot product waits for the bank.
    *((1000, None, 32, 1), (400, None, 120, 1), (3000, None, 8, 2)),
)
SPARSE_SHAPES = (
    *((40, 3, 1, 32), (4500, 150, 1, 3), (900, 30, 3, 16), (200, 20, 8, 24), (60, 2, 16, 32)),
    *((2000, 70, 16, 4), (150, 10, 16, 24), (1500, 8, 40, 8), (30, 6, 160, 6), (4000, 1, 128, 6)),
    (3000, 24, 400, 1),
)
_TRACE_LIMIT = 1 << 24
_OPERATION_BITS = 0x707F  # the opcode and funct3


class Probe(NamedTuple):
    """Launches of one kind, and what the RTL took for them."""

    exports: int
    phases: list[Phase]
    cycles: int
    instructions: Array
    """The instructions that each tasklet retired in each stretch between two barriers."""


def measure(kernel: Kernel, config: DpuConfig) -> Iterator[Probe]:
    """Leaves out the shapes for which the DPU's memories are too small."""
    program = kernel.compile(config)
    for features, nonzeros, batch, batches in SPARSE_SHAPES if kernel.is_sparse else DENSE_SHAPES:
        data = Synthetic(batches * batch, features, nonzeros, alpha=1.0).draw(batches * batch)
        shards = Shards.deal(data.x, data.y, 1, batch, seed=0).in_fixed_point()
        work = WorkCounts.of(shards, Layout(kernel, features, batch).with_places(program), batches)
        room_bytes = program.symbol(HEAP).size_bytes
        if work.layout.spare_bytes(program) >= 0 and work.bank_bytes(batches) <= room_bytes:
            for commands in _command_lists(batches):
                bus = open_bus(Machine(dpu=config), 1, trace_limit=_TRACE_LIMIT)
                with DpuDriver(bus, config) as dpus:
                    load_shards(dpus, program, work, batches, shards)
                    yield _probe(dpus, Phases(work), commands)


def _command_lists(batches: int) -> list[list[Command]]:
    """An epoch of ADMM, and the start of one of GA-SGD."""
    step = Command(0, 1, 1, 0, 0, negative_gain=10_000, positive_gain=10_000, shift=10)
    return [
        [step._replace(steps=batches, pull_period=12, pull=1000)],
        [step._replace(exports=1, rewinds=batch == 0) for batch in range(min(batches, 4))],
    ]


def _probe(dpus: DpuDriver, phases: Phases, commands: list[Command]) -> Probe:
    cycles = 0
    for command in commands:
        dpus.broadcast(HEAP, np.array(command, np.int32))
        cycles += int(dpus.launch().cycles[0])
    (count,) = dpus.bus.read_memory(0, Space.TRACE, 0, 8).view(np.int64)
    retired = RETIRED.unpack(dpus.bus.read_memory(0, Space.TRACE, 8, 8 * int(count)))
    passed = [each for at, command in enumerate(commands) for each in phases.of_launch(command, at)]
    return Probe(commands[0].exports, passed, cycles, _between_barriers(retired, dpus.program))


def _between_barriers(retired: dict[str, Array], program: Program) -> Array:
    operations = np.frombuffer(program.code, "<u4") & _OPERATION_BITS
    endings = [SPECIAL_OPCODE | each << 12 for each in (Special.BARRIER, Special.STOP)]
    is_ending = np.isin(operations, endings)[retired["pc"]]
    ends = [
        np.flatnonzero(is_ending[retired["tasklet"] == each]) for each in range(program.tasklets)
    ]
    return np.diff(ends, prepend=-1).T
