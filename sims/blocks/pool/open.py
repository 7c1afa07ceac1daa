"""Opens the simulated pooling units that a Setup asks for."""

from nearmem.hdl.pool.interface import REGISTERS, Space
from nearmem.host_driver.blocks.bus import Bus
from nearmem.host_driver.blocks.pool.api import PoolUnits
from nearmem.host_driver.blocks.pool.driver import PoolDriver
from nearmem.models.units import period_ps
from nearmem.sims.blocks.pool.model.block import ModelPool
from nearmem.sims.blocks.pool.model.fit import without_adagrad
from nearmem.sims.blocks.pool.native import open_bus
from nearmem.sims.fpga.board import open_board
from nearmem.sims.setup import Parts, Setup


def open_pool(setup: Setup, ranks: int, optimizer: str | None = None) -> PoolUnits:
    """The units of `ranks` ranks, with their DRAM and their channels.

    A caller that will use only one optimizer, or none ("sgd"), may name it. AdaGrad's hardware
    changes no cycle of any other job, and a simulator without it is about a third quicker.
    """
    machine = setup.machine
    if setup.engine == "model":
        return ModelPool(machine, ranks, values=not setup.timing_only)
    bus: Bus
    if setup.port:
        cycle_ps, streams = period_ps(machine.pool.clock_mhz), (Space.COMMANDS, Space.RESULTS)
        bus = open_board(setup.port, REGISTERS, units=ranks, period_ps=cycle_ps, streams=streams)
    else:
        if optimizer not in (None, "rowwise-adagrad"):
            machine = without_adagrad(machine)
        bus = open_bus(machine, ranks, setup.native)
    with bus.closed_on_error():
        return PoolDriver(bus, machine)


def pool_parts(setup: Setup) -> Parts:
    if setup.engine == "board":
        return Parts(["pooling unit, on a board"], ["host"])
    return setup.parts("pooling units", "DRAM", "memory channel", "host")
