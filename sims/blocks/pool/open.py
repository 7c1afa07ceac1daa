"""Opens the simulated pooling units that a Setup asks for."""

from collections.abc import Sequence
from contextlib import ExitStack

from nearmem.hdl.pool.interface import REGISTERS, Space
from nearmem.host_driver.blocks.bus import Bus
from nearmem.host_driver.blocks.pool.api import PoolUnits
from nearmem.host_driver.blocks.pool.driver import PoolDriver
from nearmem.host_driver.pooling.demand import Demand
from nearmem.host_driver.pooling.layout import Layout
from nearmem.host_driver.pooling.tables import PlacedTables
from nearmem.models.errors import InputError
from nearmem.models.machine import Machine
from nearmem.models.machine.sides import unit_side
from nearmem.models.optimizers import Optimizer
from nearmem.models.tables import RowSource
from nearmem.models.units import period_ps
from nearmem.sims.blocks.pool.card import Forwarding, ModelCard, RtlCard
from nearmem.sims.blocks.pool.model.block import ModelPool
from nearmem.sims.blocks.pool.native import open_bus
from nearmem.sims.fpga.board import open_board
from nearmem.sims.setup import Parts, Setup
from nearmem.sims.system.platform import System


def open_pool(setup: Setup, ranks: int, optimizer: str | None = None) -> PoolUnits:
    """The units of `ranks` ranks, with their DRAM and their channels, or else the card's.

    A caller that will use only one optimizer, or none ("sgd"), may name it. AdaGrad's hardware
    changes no cycle of any other job, and a simulator without it is about a third quicker.
    """
    machine = setup.machine
    if optimizer not in (None, "rowwise-adagrad") and setup.engine == "rtl":
        machine = without_adagrad(machine)
    if machine.card.enabled:
        return _open_card(setup, unit_side(machine))
    if setup.engine == "model":
        return ModelPool(machine, ranks, values=not setup.timing_only)
    bus: Bus
    if setup.port:
        cycle_ps, streams = period_ps(machine.pool.clock_mhz), (Space.COMMANDS, Space.RESULTS)
        bus = open_board(setup.port, REGISTERS, units=ranks, period_ps=cycle_ps, streams=streams)
    else:
        bus = open_bus(machine, ranks, setup.native)
    with bus.closed_on_error():
        return PoolDriver(bus, machine)


def _open_card(setup: Setup, machine: Machine) -> PoolUnits:
    if setup.port:
        raise InputError("--engine board drives one pooling unit, but card.enabled is on")
    units: Forwarding
    inside = machine.changed("cxl", enabled=False)
    if setup.engine == "model":
        units = ModelCard(inside, machine.ranks, values=not setup.timing_only)
    else:
        with (bus := open_bus(inside, machine.ranks, setup.native)).closed_on_error():
            units = RtlCard(bus, inside)
    units.connect(machine)
    return units


def without_adagrad(machine: Machine) -> Machine:
    return machine.changed("pool", rowwise_adagrad=False)


def open_tables(
    stack: ExitStack,
    system: System,
    setup: Setup,
    demands: Sequence[Demand],
    layouts: Sequence[Layout] | None,
    sources: Sequence[RowSource],
    optimizer: Optimizer,
    *,
    values: bool,
    defers: bool = False,
    fetches: Sequence[float] | None = None,
) -> PlacedTables:
    """Puts tables into the system's DRAM. Without `layouts` there are no units, and the CPU serves
    all of them. `fetches` replaces the demands' numbers of rows that the CPU fetches in a batch."""
    machine, units = setup.machine, None
    if layouts:
        units = stack.enter_context(open_pool(setup, machine.ranks, optimizer.name))
        stack.callback(system.detach_units)
    layouts = layouts or [Layout(demand.shape, "host", ()) for demand in demands]
    sampled = None
    if setup.engine == "model":
        sampled = fetches or [each.host_fetches(machine) for each in demands]
    system.cpu.place(layouts, sampled, is_trained=any(each.training for each in demands))
    return PlacedTables(system, units, layouts, sources, optimizer, values=values, defers=defers)


def pool_parts(setup: Setup) -> Parts:
    if setup.engine == "board":
        return Parts(["pooling unit, on a board"], ["host"])
    card = ["the card's DMA engine, rings and link"] * setup.machine.card.enabled
    return setup.parts("pooling units", "DRAM", "memory channel", *card, "host")
