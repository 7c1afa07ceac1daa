"""Opens the blocks that a run needs, and puts a trainer on them."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, cast

from nearmem.host_driver.blocks.base import Block
from nearmem.host_driver.embedding.frugal.placement import (
    Placement,
    Profile,
    WholeTables,
    place_rows,
)
from nearmem.host_driver.embedding.frugal.policies import FlushPolicy, Policy
from nearmem.host_driver.embedding.frugal.store import RowStore
from nearmem.host_driver.embedding.host import Host
from nearmem.host_driver.embedding.pooled.plan import demands
from nearmem.host_driver.embedding.pooled.store import PooledStore
from nearmem.host_driver.embedding.store import Store, Training, check_batches
from nearmem.host_driver.embedding.trainer import Trainer
from nearmem.host_driver.pooling.demand import Demand
from nearmem.host_driver.pooling.layout import Layout
from nearmem.host_driver.pooling.placement import place
from nearmem.models.learners.base import Batch, Parameters
from nearmem.models.reference.training import DeviceOrder, Reference, UnitOrder
from nearmem.models.units import seconds
from nearmem.sims.blocks.dma.model.checked import unchecked
from nearmem.sims.blocks.dma.open import dma_parts, open_dma
from nearmem.sims.blocks.pool.open import open_tables, pool_parts
from nearmem.sims.experiments.embed.settings import Variant
from nearmem.sims.setup import Parts, Setup
from nearmem.sims.system.platform import System


@dataclass(frozen=True)
class Simulated:
    """A trainer, and the blocks below it."""

    variant: Variant
    trainer: Trainer
    blocks: Sequence[Block[Any]]
    parts: Parts
    loaded_bytes: int
    system: System

    def remarks(self) -> list[str]:
        """Says so if a model has run outside the range in which it was checked against the RTL."""
        store, training, remarks = self.trainer.store, self.trainer.training, []
        if not self.parts.rtl:
            time_s = seconds(self.trainer.host.time_ps)
            remarks = unchecked(training.machine, training.model.devices, time_s)
        units = store.tables.units if isinstance(store, PooledStore) else None
        return remarks + (units.remarks() if units else [])


@dataclass(frozen=True)
class Stores:
    """Places the tables for steps like `batches`, once for all the runs of a comparison."""

    training: Training
    setup: Setup
    batches: Sequence[Batch]
    profile: Profile

    def __post_init__(self) -> None:
        check_batches(self.training.model, self.batches)

    def placement(self, policy: type[Policy]) -> Placement:
        """Raises DoesNotFitError if the devices cannot hold what `policy` needs them to."""
        placement = self._by_row
        if policy.pools_at_owner:
            placement = WholeTables(self.training.model, placement.capacity, self.batches)
        if policy.needs_whole_shard:
            placement.require_fit(policy.name)
        return placement

    @cached_property
    def demands(self) -> list[Demand]:
        optimizer = self.training.optimizer
        in_unit = optimizer.name in self.setup.machine.pool.optimizers
        return demands(self.training.model, optimizer, self.batches, in_unit=in_unit)

    @cached_property
    def layouts(self) -> list[Layout]:
        machine = self.setup.machine
        return self.setup.once("layouts", lambda: place(self.demands, machine, machine.units))

    @cached_property
    def table_bytes(self) -> int:
        model, state_size = self.training.model, self.training.optimizer.state_size
        dims = map(model.dim_of, range(len(model.tables)))
        return sum(
            4 * each.rows * (dim + state_size(dim))
            for each, dim in zip(model.tables, dims, strict=True)
        )

    @contextmanager
    def open(
        self, variant: Variant, model: Parameters, *, follows: bool = False
    ) -> Iterator[Simulated]:
        """The reference follows to verify, to fill checkpoints, or if `follows` says so."""
        setup, training, policy = self.setup, replace(self.training, model=model), variant.policy
        store: Store
        reference: Reference
        assert policy
        with ExitStack() as stack:
            dma = stack.enter_context(open_dma(setup, model.devices))
            blocks: list[Block[Any]] = [dma]
            host = Host(system := System(setup.machine), dma)
            if variant.is_pooled:
                store = self._pooled_store(stack, system, host, variant, training)
                blocks += filter(None, [store.tables.units])
                row_parts = [layout.row_parts for layout in store.tables.layouts]
                in_unit = store.tables.in_unit
                reference = UnitOrder(model, training.optimizer, row_parts, in_unit=in_unit)
                loaded_bytes = self.table_bytes
            else:
                store = RowStore(host, training, policy, placement := self.placement(policy))
                reference = DeviceOrder(model, training.optimizer)
                loaded_bytes = (
                    placement.kept_rows * self.table_bytes // max(int(model.first_keys[-1]), 1)
                )
            follows = training.values and bool(follows or setup.verifies or setup.checkpoints)
            trainer = Trainer(store, reference if follows else None, verifies=setup.verifies)
            yield Simulated(
                variant, trainer, blocks, parts_of(variant, setup), loaded_bytes, system
            )

    @cached_property
    def _by_row(self) -> Placement:
        placed = partial(place_rows, self.training, self.batches, self.profile)
        return self.setup.once("placement", placed)

    def _pooled_store(
        self, stack: ExitStack, system: System, host: Host, variant: Variant, training: Training
    ) -> PooledStore:
        # --waves chooses among the DMA engines.
        setup = replace(self.setup, native=replace(self.setup.native, waves=None))
        layouts = self.layouts if variant.memory == "pool" else None
        where = stack, system, setup, self.demands, layouts
        opened = partial(
            open_tables, *where, optimizer=training.optimizer, values=training.values, defers=True
        )
        return PooledStore(host, opened, training, cast(type[FlushPolicy], variant.policy))


def parts_of(variant: Variant, setup: Setup) -> Parts:
    rtl, modelled = dma_parts(setup) if variant.policy else Parts([], [])
    modelled += ["the devices' arithmetic"] * bool(variant.policy) + ["the host's CPU"]
    if variant.memory == "pool":
        units = pool_parts(setup)
        return Parts(
            rtl + units.rtl, [part for part in units.modelled if part != "host"] + modelled
        )
    return Parts(rtl, ["DRAM", "the host's cache"] * variant.is_pooled + modelled)
