"""The store whose policies move single rows, which the devices then pool."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearmem.host_driver.embedding.frugal.devices import Devices
from nearmem.host_driver.embedding.frugal.placement import Placement
from nearmem.host_driver.embedding.frugal.policies import Policy
from nearmem.host_driver.embedding.frugal.step import Step
from nearmem.host_driver.embedding.host import Host
from nearmem.host_driver.embedding.store import Store, Training
from nearmem.models.errors import InputError
from nearmem.models.learners.base import Batch, Floats, Ints, StepGradients
from nearmem.models.reference.training import Trained


class _Group(NamedTuple):
    """Tables that have one width and are all frozen or all trained. They share a policy."""

    tables: list[int]
    is_frozen: bool
    devices: Devices
    policy: Policy


class _Part(NamedTuple):
    """One group's part of a step."""

    group: _Group
    step: Step
    bags: Ints | slice
    """The places of its bags among all of the step's."""


class RowStore(Store):
    """A row's gradients are summed on each device, and then over the devices in order."""

    def __init__(
        self, host: Host, training: Training, policy: type[Policy], placement: Placement
    ) -> None:
        super().__init__(host, training)
        self._model = model = training.model
        self.pools_on_devices, self.has_peers = not policy.pools_at_owner, policy.needs_peer_to_peer
        kinds: dict[tuple[int, bool], list[int]] = {}
        for table in range(len(model.tables)):
            kinds.setdefault((model.dim_of(table), table in model.frozen_tables), []).append(table)
        self._groups: list[_Group] = []
        for (dim, is_frozen), tables in kinds.items():
            devices = Devices(self.host, training, placement, dim)
            self._groups.append(_Group(tables, is_frozen, devices, policy(devices)))
        self._window: deque[tuple[int, list[_Part]]] = deque()
        self._rows_read: list[Floats] = []

    @property
    def rows_held(self) -> int:
        return sum(len(group.devices.directory) for group in self._groups)

    def load(self, trained: Trained) -> None:
        for group in self._groups:
            devices, own = group.devices, np.flatnonzero(self._is_in(group, trained.keys))
            owner = devices.placement.owners(keys := trained.keys[own])
            rows, kept = devices.directory.rows(keys), devices.placement.keeps(keys, owner)
            stored = trained.get(own, devices.dim, devices.stored_floats - devices.dim)
            group.policy.load(rows, owner, kept, stored)

    def unload(self) -> Trained:
        model, has_values = self._model, self.training.values
        held = [group.devices.directory.keys[: None if has_values else 0] for group in self._groups]
        keys = np.sort(np.concatenate(held))
        every = Trained.zeros(model, self.training.optimizer, keys, model.initial_dense)
        for group, own in zip(self._groups, held, strict=True):
            stored = group.policy.unload(np.arange(len(own)))
            every.put(np.searchsorted(keys, own), group.devices.dim, stored)
        return every

    def unfinished_steps(self, number: int) -> int:
        oldest = min(group.policy.oldest_write() for group in self._groups)
        return min(max(number - oldest, 1), self.training.tuning.backlog + 1)

    def state(self) -> dict[str, Ints]:
        old = [group.devices.directory.keys[group.policy.old_copies()] for group in self._groups]
        return {"old_keys": np.concatenate(old)}

    def restore(self, state: Mapping[str, Ints]) -> None:
        for group in self._groups:
            keys = state["old_keys"][self._is_in(group, state["old_keys"])]
            group.policy.mark_old(self._rows_of(group, keys, np.ones(len(keys), bool)))

    def announce(self, number: int, batches: Sequence[Batch]) -> None:
        parts = []
        for group in self._groups:
            own, places = self._share(group, batches)
            step = Step(number, own, group.devices.placement, is_frozen=group.is_frozen)
            # A copy that its owner does not read now is out of date before it is ever read.
            is_read = np.full(len(step.keys), group.is_frozen)
            is_read[step.row_of[step.by_owner]] = True
            step.rows = self._rows_of(group, step.keys, is_read)
            group.policy.look_ahead(step)
            parts.append(_Part(group, step, places))
        self._window.append((sum(map(len, batches)), parts))

    def upkeep_operations(self) -> int:
        return sum(group.policy.upkeep_operations(step) for group, step, _ in self._window[0][1])

    def read(self) -> Floats:
        model, (count, parts) = self._model, self._window[0]
        for group, step, _ in parts:
            group.policy.start_read(step)
        self._rows_read = [group.policy.read(step) for group, step, _ in parts]
        bags = np.zeros((count, model.dim), np.float32)
        for (group, step, places), stored in zip(parts, self._rows_read, strict=True):
            rows, own = stored[:, : group.devices.dim], bags[places, : group.devices.dim]
            if self.training.values:
                self.host.add_to_checksum(rows)
                own = step.pooling.forward(rows)
            bags[places, : rows.shape[1]] = group.policy.deliver_bags(step, own)
        return bags

    def while_computing(self, end_ps: int) -> None:
        for group, step, _ in self._window[0][1]:
            group.policy.while_computing(step, end_ps)

    def write(self, gradients: StepGradients) -> None:
        for (group, step, places), rows in zip(
            self._window.popleft()[1], self._rows_read, strict=True
        ):
            if group.is_frozen:
                group.policy.skip_write(step)
                continue
            dim, step.rate = group.devices.dim, gradients.rate
            for_bags = group.policy.collect_gradients(step, gradients.bags[places, :dim])
            for_uses = step.pooling.backward(for_bags) if self.training.values else rows[:, :dim]
            group.policy.write(step, rows, for_uses)

    def drain(self) -> None:
        for group in self._groups:
            group.policy.drain()

    def _share(
        self, group: _Group, batches: Sequence[Batch]
    ) -> tuple[Sequence[Batch], Ints | slice]:
        """The bags that look up the group's tables, and their places among all."""
        if len(self._groups) == 1:
            return batches, slice(None)
        shares, places, first = [], [], 0
        for batch in batches:
            filled = np.flatnonzero(np.diff(batch.offsets))
            own = filled[self._is_in(group, batch.keys[batch.offsets[filled]])]
            shares.append(batch.take(own))
            if not self._is_in(group, shares[-1].keys).all():
                raise InputError(
                    "a bag has rows of two tables that differ in width or in being frozen"
                )
            places.append(first + own)
            first += len(batch)
        return shares, np.concatenate(places)

    def _is_in(self, group: _Group, keys: Ints) -> NDArray[np.bool_]:
        return np.isin(self._model.table_of(keys), group.tables)

    def _rows_of(self, group: _Group, keys: Ints, wants_copy: NDArray[np.bool_]) -> Ints:
        """Each key's number in the directory. A row that is new there gets its initial value."""
        devices, known = group.devices, len(group.devices.directory)
        rows = devices.directory.rows(keys)
        if len(devices.directory) > devices.most_rows:
            raise InputError(f"the run reads more than the limit of {devices.most_rows:,} rows")
        new, dim, floats = np.flatnonzero(rows >= known), devices.dim, devices.stored_floats
        if self.training.values:
            stored = self._model.initial_stored(keys[new], dim, floats - dim)
        else:
            stored = np.zeros((len(new), floats), np.float32)
        owner = devices.placement.owners(keys[new])
        kept = devices.placement.keeps(keys[new], owner) & wants_copy[new]
        group.policy.load(rows[new], owner, kept, stored)
        return rows
