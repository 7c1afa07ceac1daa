"""`offload`, and the object that it gives."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import KW_ONLY, asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch

from nearmem.host_driver.embedding.store import Tuning
from nearmem.models import arguments
from nearmem.models.errors import InputError
from nearmem.models.learners.base import Options
from nearmem.models.settings import built, keywords, like
from nearmem.models.text import printable, unknown
from nearmem.sims.experiments.embed import summary
from nearmem.sims.experiments.embed.settings import (
    EmbedSettings,
    PolicyChoice,
    Variant,
    policy_classes,
    require_no_card,
    variants,
)
from nearmem.sims.experiments.optimizers import OptimizerChoice, find_optimizer
from nearmem.sims.report.quantities import quantity
from nearmem.sims.result import Result, Run
from nearmem.sims.setup import Setup, Simulation
from nearmem.sims.store import claimed, save_result
from nearmem.sims.unused_keys import unused_remarks
from nearmem.torch import roles
from nearmem.torch.devices import DeviceSession
from nearmem.torch.local import LocalSession
from nearmem.torch.session import NamedRule, Session, Settings
from nearmem.torch.weights import Names, Weight, find_weights, taken

_Batch = TypeVar("_Batch")
_NAMED_RATE = 0.01


class Hardware:
    """A model's tables on the simulated machine. `offload` makes one."""

    def __init__(
        self, session: Session, weights: list[Weight], lr: float | None, remarks: list[str]
    ) -> None:
        self.lr = lr
        """The learning rate of a named rule's next step. A schedule may set it."""
        self._session, self._weights, self._remarks = session, weights, remarks
        self._is_open, self._was_stepped = True, False
        self._final: tuple[Run, list[str]] | None = None

    def step(self) -> None:
        """Applies the named rule to the tables' gradients, and clears them. Without a named rule,
        the tables follow their optimizer, and this does nothing."""
        if not self._is_open:
            raise InputError("the `with` block of offload has ended")
        self._was_stepped = True
        if self._session.named or self.lr is not None:
            self._named("hardware.lr")
            rate = arguments.number("lr", self.lr, 0)
            with self._session.working():
                self._session.step_named(rate)

    def look_ahead(
        self, loader: Iterable[_Batch], inputs: Callable[[_Batch], Mapping[str, Any]]
    ) -> Iterator[_Batch]:
        """Gives the loader's batches, having told a policy of the look-ups of those to come.

        `inputs(batch)` maps each table's name to the tuple of arguments that its `forward` will
        get, or to a list of such tuples if it is used several times.
        """
        session = self._session
        if isinstance(session, DeviceSession) and torch.is_grad_enabled():
            if not self._is_open:
                raise InputError("the `with` block of offload has ended")
            loader = session.look_ahead(loader, inputs)
        yield from loader

    @property
    def run(self) -> Run:
        """The simulated time, bytes and energy so far. The last check comes as the block ends."""
        return self._described()[0]

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes the result, the rows that were used, the report and the timeline."""
        (run, remarks), named = self._described(), self._session.named
        _, variant, setup, tuning, devices = self._session.settings
        shapes = {weight.name: list(weight.parameter.shape) for weight in self._offloaded()}
        config = setup.config(
            description=f"a PyTorch model with {len(shapes):,} table{'s' * (len(shapes) != 1)}",
            tables=shapes,
            optimizer=named.optimizer.name if named else "from PyTorch",
            rate=self.lr,
            steps=run.counters["steps"],
            policy=variant.policy and variant.name,
            host_memory=variant.memory,
            ranks=setup.machine.ranks,
            **({"devices": devices, **asdict(tuning)} if variant.policy else {}),
        )
        if variant.policy:
            remarks = setup.machine.capacity_remark(run.counters["load_bytes"] or 0) + remarks
        result = Result(
            command="torch", config=config, runs=[run], verdict=self._verdict(run), remarks=remarks
        )
        with claimed(Path(folder), resume=None):
            save_result(result, Path(folder))

    def state_dict(self) -> dict[str, Any]:
        """The named rule, its step count, and each table's state with a row for each row."""
        named = self._named("state_dict()")
        with self._session.working():
            state = named.state | self._session.states()
        tensors = {name: torch.tensor(values) for name, values in state.items()}
        return {"optimizer": named.optimizer.name, "step": named.step, "state": tensors}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Takes what `state_dict` gave. It must come before the first look-up."""
        named, keys = self._named("load_state_dict()"), {"optimizer", "step", "state"}
        if self._session.has_begun:
            raise InputError("load_state_dict must come before the first look-up in the block")
        if not isinstance(state_dict, Mapping) or not state_dict.keys() >= keys:
            raise InputError("load_state_dict expects what Hardware.state_dict gave")
        if (name := state_dict["optimizer"]) != named.optimizer.name:
            raise InputError(
                f"this is the state of {name!r}, but the optimizer is {named.optimizer.name!r}"
            )
        shapes = {weight.name: weight.parameter.shape for weight in self._session.weights}
        state = {
            table: torch.as_tensor(own).float().numpy().copy()
            for table, own in state_dict["state"].items()
        }
        for table, values in state.items():
            if table not in shapes:
                raise unknown("table", table, shapes)
            rows, dim = shapes[table]
            if values.shape != (shape := (rows, named.optimizer.state_size(dim))):
                raise InputError(
                    f"{table}: its state has shape {values.shape}, but expected {shape}"
                )
        named.step, named.state = arguments.whole("step", state_dict["step"], 0), state

    def _close(self) -> None:
        session, self._is_open = self._session, False
        try:
            with session.working():
                session.finish()
            self._final = self._describe()
        finally:
            session.close()

    def _described(self) -> tuple[Run, list[str]]:
        if not self._is_open and not self._final:
            raise InputError("there is no result, since the hardware failed inside the block")
        return self._final or self._describe()

    def _describe(self) -> tuple[Run, list[str]]:
        with self._session.working():
            run = self._session.describe()
            run.tables[roles.TITLE] = roles.rows(self._weights, self._session.roles)
            return run, self._remarks + self._session.remarks() + self._surprises()

    def _surprises(self) -> list[str]:
        """What a user who looks only at the time should still be told."""
        session, found = self._session, []
        for weight in self._weights:
            if weight.left_out and weight.is_certain and weight.is_chosen:
                found.append(f"{weight.name} is left out of the time, since {weight.left_out}.")
            elif not weight.left_out and weight.is_replaced:
                found.append(f"{weight.name}: {roles.REPLACED.why}")
        found += [
            f"{weight.name}: {roles.UNSEEN.why}"
            for weight, own in session.roles.items()
            if roles.UNSEEN in own.lookups
        ]
        if self._was_stepped and not session.named:
            found += [
                f"{weight.name} was not trained: no optimizer has changed it, and hardware.step() "
                'applies only a rule that is named, as in offload(model, "sgd", 0.01).'
                for weight in self._offloaded()
                if session.has_gradient(weight) and not session.roles[weight].updates
            ]
        return found

    def _offloaded(self) -> list[Weight]:
        own = self._session.roles
        return [weight for weight in own if weight.is_certain or own[weight].lookups]

    def _named(self, what: str) -> NamedRule:
        if not self._session.named:
            raise InputError(
                f'{what} belongs to a named rule, as in offload(model, "sgd", 0.01). Without one, '
                "the tables follow your own optimizer, which has their rate and their state"
            )
        return self._session.named

    def _verdict(self, run: Run) -> str:
        variant, setup = self._session.settings.variant, self._session.settings.setup
        steps = run.counters["steps"] or 0
        if variant.policy and steps and run.time_s:
            has_peers = setup.machine.device.peer_to_peer
            return summary.verdict([run], [variant], steps, has_peers=has_peers)
        training, evaluation = (
            quantity("time_s", run.metrics[key] or 0) for key in ("training_s", "evaluation_s")
        )
        return (
            f"Training takes {training} for {steps:,} step{'s' * (steps != 1)}, and evaluation "
            f"takes {evaluation}. That is the tables' part, without the rest of the model."
        )


@dataclass(frozen=True)
class _Arguments(Simulation, Tuning):
    model: Any
    optimizer: OptimizerChoice | None = None
    lr: float | None = None
    _: KW_ONLY
    tables: Names = None
    policy: PolicyChoice | None = None
    devices: int | None = None
    host_memory: str | None = None
    ranks: int | None = like(EmbedSettings, "ranks")


@keywords(_Arguments)
@contextmanager
def offload(given: _Arguments) -> Iterator[Hardware]:
    """Inside the block, `model` trains as it does alone, with its embedding tables on the hardware.

    The tables follow the PyTorch optimizers that hold them. If `optimizer` or `lr` names a rule,
    they follow that instead, at each `step` of the result. The pooling units hold the tables,
    unless there is a `policy`: they then lie with `devices` devices across PCIe, as in
    `train_embeddings`, and the loop must take its batches from `look_ahead`. `tables` names some of
    the modules or bare parameters.
    """
    model, optimizer, lr, tables = given.model, given.optimizer, given.lr, given.tables
    policy, devices, host_memory = given.policy, given.devices, given.host_memory
    setup, tuning, ranks = Setup.of(given), built(Tuning, given), given.ranks
    if policy is not None:
        variant, *others = variants(policy_classes(policy), host_memory or "plain")
        require_no_card(setup.machine)
        if others:
            raise InputError("offload takes one policy and one kind of host memory")
        devices = Options.devices if devices is None else Options(devices=devices).devices
    elif devices is not None:
        raise InputError('devices needs a policy, such as policy="frugal"')
    else:
        memory = arguments.choice("host_memory", host_memory or "pool", ("pool", "cpu"))
        variant, devices = Variant("near-memory" if memory == "pool" else "host", None, memory), 1
    named = None
    if isinstance(optimizer, torch.optim.Optimizer):
        raise InputError("the tables follow a PyTorch optimizer by themselves: use offload(model)")
    if optimizer is not None or lr is not None:
        named = NamedRule(find_optimizer("sgd" if optimizer is None else optimizer))
        lr = arguments.number("lr", _NAMED_RATE if lr is None else lr, 0)
    weights = find_weights(model, tables)
    for weight in (each for each in weights if not each.left_out):
        if weight.parameter.is_meta:
            raise InputError(
                f"{weight.name} is on the meta device, so it has no values to offload. Use "
                "nearmem.torch.record(model), which needs none, and simulate its trace"
            )
        if policy is not None and not weight.modules:
            weight.left_out = "it is a bare Parameter, whose look-ups a policy cannot be told of"
        elif named and not weight.is_certain:
            weight.left_out = "it is a bare Parameter, which a named rule trains only if in tables="
        else:
            weight.left_out = weight.unfit
    job = {"policy": variant.policy, "host_memory": variant.memory, "ranks": ranks}
    remarks = [*setup.machine.channels_remark(ranks), *unused_remarks(setup.machine, "torch", job)]
    setup = setup.with_ranks(ranks)
    settings = Settings(model, variant, setup, tuning, devices)
    kind = DeviceSession if variant.policy else LocalSession
    session = kind(taken(weights, tables, needs_all=bool(named)), named, settings)
    hardware = Hardware(session, weights, lr, remarks)
    try:
        with session.following():
            yield hardware
    except BaseException:
        with suppress(Exception):  # the hardware may have been stopped halfway
            hardware._close()
        raise
    hardware._close()
    if named:
        session.require_stepped()
    for text in hardware._surprises():
        logging.getLogger("nearmem").warning("nearmem: %s", printable(text))
