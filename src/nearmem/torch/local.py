"""A model that runs on the host itself, with its tables pooled in the host's memory."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from nearmem.host_driver.embedding.copies import Copy, Update, rows_of
from nearmem.host_driver.embedding.mirror import LookUp, Meter, Mirror, Use
from nearmem.host_driver.pooling.placement import place
from nearmem.host_driver.pooling.tables import PlacedTables
from nearmem.models.learners.base import Floats, Ints
from nearmem.models.optimizers import SGD
from nearmem.models.tables import RowSource, distinct
from nearmem.models.units import seconds
from nearmem.sims.experiments.embed import summary
from nearmem.sims.experiments.embed.accounts import memory_counters
from nearmem.sims.experiments.embed.stores import open_memory
from nearmem.sims.result import Run, digest_of
from nearmem.sims.setup import Stopwatch
from nearmem.torch import roles
from nearmem.torch.gradients import Gradient, Part, sparse_rows
from nearmem.torch.lookups import Call
from nearmem.torch.passes import ForwardPass
from nearmem.torch.roles import Reason
from nearmem.torch.rules import Rule, agree, rule_of, state_size
from nearmem.torch.session import Held, NamedRule, Session, Settings
from nearmem.torch.weights import Weight

EVALUATION = "evaluation"


@dataclass(eq=False)
class _Table:
    weight: Weight
    copy: Copy
    version: int
    """PyTorch's count of changes to the weight, when the copy was last brought up to date."""
    is_exposed: bool = False
    """Whether the model has had the weight in its hands since then."""

    @property
    def truth(self) -> Floats:
        return self.weight.values(self.copy.values.shape)

    @property
    def is_suspect(self) -> bool:
        return self.is_exposed or self.weight.parameter._version != self.version


class LocalSession(Session):
    """The weight is the truth, and rows that differ from it are written to the hardware.

    Comparing a whole table would often cost more than training it. So that is done when the model
    has touched the weight, and as the block ends. Otherwise the rows in use are compared.
    """

    def __init__(self, weights: list[Weight], named: NamedRule | None, settings: Settings) -> None:
        super().__init__(weights, named, settings)
        setup, self._has_units = settings.setup, settings.variant.memory == "pool"
        self._mirror = Mirror(
            self._open,
            setup.machine,
            named.optimizer if named else SGD,
            has_values=self._has_units and setup.engine != "model",
            verifies=setup.verifies,
        )
        self._tables: dict[Weight, _Table] = {}
        self._pass: ForwardPass | None = None
        self._steps = self._samples = 0
        self._was_training = self._is_step_due = False
        self._is_batch_due = True

    def look_up(self, call: Call, run: Callable[..., Any]) -> Any:
        with self.working():
            table = self._table(call.weight)
            self._enter(table, is_lookup=True)
            self._synchronise(table, call.bags.indices)
        result = run()
        with self.working():
            if call.renormalises:
                self._synchronise(table, call.bags.indices, roles.RENORMALISED, only=True)
            forward = self._pass or self._enter(table, is_lookup=True)
            if forward.is_training and self._is_batch_due:
                self._samples, self._is_batch_due = self._samples + call.samples, False
            self._is_step_due |= forward.is_training
            self._backward[call.weight].follow(result, call)
            forward.lookups.append(self._asked(table, call, result))
            if call.renormalises:
                self._read(forward, table, call.bags.indices)
        return result

    def use(self, weight: Weight, read: range, outputs: list[Any]) -> None:
        is_stepping = self._depth and not torch.is_grad_enabled()
        if is_stepping or not (weight in self._tables or (read and weight.is_certain)):
            return
        with self.working():
            table = self._table(weight)
            if read and not weight.unfit:
                forward = self._enter(table, is_lookup=False)
                self._read(forward, table, np.arange(read.start, read.stop, read.step))
                if len(read) > 1:
                    self.roles[weight].lookups[roles.READ_WHOLE] = None
            for output in outputs:
                self._backward[weight].follow(output)
            table.is_exposed = True

    def describe(self) -> Run:
        self._flush()
        for table in self._usable():
            self._synchronise(table, np.arange(0))
        self._mirror.update("update")
        (_, variant, setup, *_, ranks), mirror = self.settings, self._mirror
        if mirror.host:
            dim = max(copy.dim for copy in mirror.uses)
            run = summary.measured(mirror.host, variant, setup, ranks, dim, devices=1)
            evaluation_ps = mirror.host.phases_ps[EVALUATION]
            training_s = seconds(mirror.host.time_ps - evaluation_ps)
        else:
            run, evaluation_ps, training_s = self._nothing(), 0, 0
        times = {"training_s": training_s, "evaluation_s": seconds(evaluation_ps)}
        run.metrics = times | summary.rates(training_s, self._steps, self._samples) | run.metrics
        shapes = [use.shape for use in mirror.uses.values()]
        load_bytes = sum(each.rows * (each.row_bytes + each.state_bytes) for each in shapes)
        counts = dict.fromkeys(("bags", "lookups", "host_read_rows", "host_written_rows"), 0)
        run.counters = counts | run.counters | {"steps": self._steps, "load_bytes": load_bytes}
        arrays, ids = dict[str, Floats](), dict[str, Ints]()
        for copy in mirror.uses:
            ids[f"{copy.name}_ids"] = used = np.flatnonzero(copy.is_used)
            arrays[copy.name] = copy.values[used]
            if copy.state.size:
                arrays[f"{copy.name}_state"] = copy.state[used]
        run.arrays, run.ids, run.digest = arrays, ids, digest_of(arrays)
        run.verified = mirror.is_verified or None
        run.rtl_cycles, run.wall_s = mirror.rtl_cycles, self._watch.total_s - mirror.reference_s
        return run

    def remarks(self) -> list[str]:
        return self._mirror.tables.units.remarks() if self._mirror.tables else []

    def states(self) -> dict[str, Floats]:
        return {table.weight.name: table.copy.state for table in self._tables.values()}

    def finish(self) -> None:
        self._flush()
        for table in self._usable():
            table.is_exposed = True
            self._synchronise(table, np.arange(0))
        self._mirror.update("update")
        self._mirror.check_tables()

    def close(self) -> None:
        self._mirror.close()
        self._pass = None

    def _apply_named(self, gradients: Mapping[Weight, Gradient], rate: float) -> None:
        assert self.named
        self._begin_step()
        self.named.step += 1
        self._steps += 1
        mirror, updates = self._mirror, {}
        name, known = mirror.optimizer.name, self.settings.setup.machine.pool.optimizers
        for weight, gradient in gradients.items():
            self._synchronise(table := self._table(weight), gradient.terms.rows)
            updates[table] = self._update(table, gradient, rate, self.named.step)
            rule = roles.has_rule(roles.UNITS, name)
            self._note_update(table, rule if mirror.in_unit else roles.lacks_named(name, known))
            if gradient.summed and mirror.in_unit:
                self._note_update(table, roles.SUMMED_ON_HOST)
        self._apply(updates)

    def _before_step(self, optimizer: Any, held: Held) -> None:
        for weight, _ in held:
            if weight.is_certain or weight in self._tables:
                self._synchronise(self._table(weight), np.arange(0))

    def _after_step(self, optimizer: Any, held: Held) -> None:
        self._steps += self._is_step_due
        self._begin_step()
        updates = {}
        for weight, group in held:
            if table := self._tables.get(weight):
                rule, backward = rule_of(optimizer, group, weight.parameter), self._backward[weight]
                is_shared, parts = backward.is_shared, backward.take()
                outcome = self._on_units(table, rule, parts, is_shared=is_shared)
                if isinstance(outcome, Reason):
                    self._mirror.reserve_state(table.copy, state_size(optimizer, weight.parameter))
                    self._on_host(table, group, parts, outcome)
                else:
                    updates[table] = outcome
        self._apply(updates)

    def _on_units(
        self, table: _Table, rule: Rule, parts: list[Part], *, is_shared: bool
    ) -> tuple[Update, Floats] | Reason:
        """The update that does to the copy what PyTorch's step did, or why there is none."""
        if (grad := table.weight.parameter.grad) is None:
            return roles.WRITTEN
        if rule.optimizer is not SGD:
            if is_shared:
                self._note_update(table, roles.SHARED_GRADIENT)
            return roles.lacks_rule(rule, is_dense=not grad.is_sparse)
        if is_shared or (gradient := Gradient(grad, parts)).has_other_rows:
            return roles.SHARED_GRADIENT
        update, stored = self._update(table, gradient, rule.rate, 1)
        if not agree(rule, gradient.terms, stored, rows_of(table.truth, update.rows)):
            return roles.differs_from(rule)
        self._note_update(table, roles.has_rule(roles.UNITS, "plain SGD"))
        if gradient.summed:
            self._note_update(table, roles.SUMMED_ON_HOST)
        return update, stored

    def _on_host(
        self, table: _Table, group: dict[str, Any], parts: list[Part], why: Reason
    ) -> None:
        """Charges the host for the rows that PyTorch's step has changed."""
        parameter = table.weight.parameter
        rows = None if parameter.grad is None else sparse_rows(parameter.grad)
        summed = sum(len(part.call.bags.indices) for part in parts)
        if rows is not None and not group.get("momentum") and not group.get("weight_decay"):
            self._synchronise(table, rows, why, summed, only=True)
        else:
            table.is_exposed |= parameter.grad is not None
            self._synchronise(table, np.arange(0), why, summed)

    def _update(
        self, table: _Table, gradient: Gradient, rate: float, step: int
    ) -> tuple[Update, Floats]:
        terms, mirror = gradient.terms, self._mirror
        summed = gradient.summed * mirror.in_unit
        update = Update(table.copy, terms.bags, terms.gradients, rate, step, terms.rows, summed)
        return update, update.outcome(mirror.optimizer, in_unit=mirror.in_unit)

    def _apply(self, updates: Mapping[_Table, tuple[Update, Floats]]) -> None:
        self._mirror.update("update", [each for each in updates.values() if len(each[0].rows)])
        for table, (update, _) in updates.items():
            table.truth[update.rows] = table.copy.values.take(update.rows, axis=0)
            torch.autograd.graph.increment_version(parameter := table.weight.parameter)
            table.version = parameter._version

    def _begin_step(self) -> None:
        self._flush()
        self._is_step_due, self._is_batch_due = False, True

    def _on_backward(self) -> None:
        self._is_batch_due = self._is_step_due = True
        if self._pass:
            self._pass.has_ended = True

    def _table(self, weight: Weight) -> _Table:
        """The tables are copied when the model first uses one, and so once they are initialised."""
        if weight not in self._tables:
            self.has_begun = True
            for each in self.weights:
                if each not in self._tables and (each.is_certain or each is weight):
                    values = each.values()
                    state = self.named.first_state(each) if self.named else values[:, :0].copy()
                    self._mirror.add(copy := Copy(each.name, values, state))
                    self._tables[each] = _Table(each, copy, each.parameter._version)
        return self._tables[weight]

    def _usable(self) -> list[_Table]:
        """A table may be converted or resized once it is no longer used, as for export."""
        return [
            table
            for weight, table in self._tables.items()
            if not weight.unfit and weight.parameter.shape == table.copy.values.shape
        ]

    def _enter(self, table: _Table, *, is_lookup: bool) -> ForwardPass:
        """The pass that a use of this table belongs to."""
        if not self._pass or not self._pass.admits(table.copy, is_lookup=is_lookup):
            self._flush()
            learnt = (each.requires_grad for each in self.settings.model.parameters())
            is_training = torch.is_grad_enabled() and any(learnt)
            self._pass = ForwardPass(is_training=is_training)
            self._pass.admits(table.copy, is_lookup=is_lookup)
        return self._pass

    def _asked(self, table: _Table, call: Call, result: Any) -> LookUp:
        alone = roles.TRAINED_MAX if call.mode == "max" and call.is_trained else None
        alone = roles.LEARNT_FACTORS if call.learns_factors else alone
        reason = alone or (roles.UNPOOLED if call.could_pool else Reason(roles.UNITS, ""))
        self.roles[call.weight].lookups[reason if self._has_units else roles.ON_CPU] = None
        if alone:
            return LookUp(table.copy, call.singles, "sum", None)
        answer = None
        if self._has_units and self.settings.setup.verifies and not call.has_strays:
            answer = result.detach().reshape(len(call.bags), table.copy.dim).numpy().copy()
        return LookUp(table.copy, call.bags, call.mode or "sum", answer)

    def _read(self, forward: ForwardPass, table: _Table, rows: Ints) -> None:
        earlier = forward.reads.get(table.copy, rows[:0])
        if len(earlier) < table.copy.rows:
            forward.reads[table.copy] = distinct(np.concatenate([earlier, rows]))

    def _synchronise(
        self,
        table: _Table,
        rows: Ints,
        why: Reason = roles.WRITTEN,
        summed: int = 0,
        *,
        only: bool = False,
    ) -> None:
        """Writes the rows that differ to the hardware. It compares `rows`, or all if the table is
        suspect, unless the caller knows that `only` these can have changed."""
        truth, is_whole = table.truth, table.is_suspect and not only
        changed = table.copy.differing(truth, None if is_whole else rows)
        table.version, table.is_exposed = table.weight.parameter._version, table.is_exposed & only
        if not len(changed):
            return
        if self._pass and any(each.copy is table.copy for each in self._pass.lookups):
            self._flush()
        changed = changed if is_whole else distinct(changed)
        self._mirror.write(table.copy, changed, rows_of(truth, changed), summed)
        self._note_update(table, why)
        if why is roles.WRITTEN and self._is_step_due and self._is_batch_due and not self.named:
            self._steps, self._is_step_due = self._steps + 1, False  # a step that is taken by hand

    def _note_update(self, table: _Table, reason: Reason) -> None:
        self.roles[table.weight].updates[reason if self._has_units else roles.ON_CPU] = None

    def _flush(self) -> None:
        """Clocks the pass that has been gathered, after the writes that came before it."""
        forward, self._pass = self._pass, None
        if forward and (forward.lookups or forward.reads):
            is_training = forward.is_training
            self._mirror.update("update" if is_training or self._was_training else EVALUATION)
            phase, self._was_training = "lookup" if is_training else EVALUATION, is_training
            self._mirror.look_up(phase, forward.lookups, forward.reads, is_training=is_training)

    def _open(
        self, stack: ExitStack, uses: Sequence[Use], sources: Sequence[RowSource]
    ) -> tuple[PlacedTables, Meter]:
        setup, ranks, mirror = self.settings.setup, self.settings.ranks, self._mirror
        machine, training = setup.machine, any(use.is_trained for use in uses)
        demands = [use.demand(training=training, in_unit=mirror.in_unit) for use in uses]
        shapes, layouts = [use.shape for use in uses], None
        fetches: list[float] = [use.read_rows for use in uses]
        with Stopwatch.paused():
            if self._has_units:
                units = machine.dram.units(ranks, machine.pool.ranks_per_unit)
                layouts = place(demands, machine, units)
            else:
                fetches = [
                    max(demand.host_fetches(machine), use.read_rows, use.rewritten_rows)
                    for demand, use in zip(demands, uses, strict=True)
                ]
            setup = replace(setup, timing_only=setup.engine == "model")
            wanted = fetches if any(fetches) or not self._has_units else None
            memory = open_memory(stack, setup, ranks, shapes, layouts, wanted, mirror.optimizer)
        tables = memory.place(sources, values=mirror.has_values)
        return tables, partial(memory_counters, tables, memory.cache)
