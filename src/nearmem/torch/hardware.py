"""`offload`, and the object that it gives."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import torch

from nearmem.host_driver.blocks.dma.api import MAX_DEVICES
from nearmem.host_driver.embedding.store import Training, Tuning
from nearmem.models import arguments
from nearmem.models.errors import InputError, NearmemError
from nearmem.models.learners.base import Floats
from nearmem.models.machine.dram import MAX_RANKS
from nearmem.models.machine.files import MachineSource, load_machine
from nearmem.models.optimizers import Optimizer
from nearmem.models.reference.training import Trained
from nearmem.models.text import unknown
from nearmem.sims.experiments.embed import arrays, summary
from nearmem.sims.experiments.embed.settings import PolicyChoice, Variant, policy_classes, variants
from nearmem.sims.experiments.optimizers import OptimizerChoice, find_optimizer
from nearmem.sims.report.quantities import quantity
from nearmem.sims.result import Result, Run, digest_of
from nearmem.sims.setup import Setup, Stopwatch
from nearmem.sims.store import claimed, save_result
from nearmem.torch.lookups import Call
from nearmem.torch.session import Session
from nearmem.torch.tables import Tables, require_supported, unsupported
from nearmem.torch.weights import Handler, Names, Weight, find_weights, taken_over

_Batch = TypeVar("_Batch")


class Hardware(Handler):
    """A model's tables on the simulated machine. `offload` makes one."""

    def __init__(
        self,
        weights: list[Weight],
        optimizer: Optimizer,
        lr: float,
        variant: Variant,
        setup: Setup,
        tuning: Tuning,
        devices: int,
        ranks: int,
    ) -> None:
        self.lr = lr
        """The learning rate of the next step. A schedule may set it."""
        self._weights, self._optimizer, self._variant, self._setup = (
            weights,
            optimizer,
            variant,
            setup,
        )
        self._tuning, self._devices, self._ranks = tuning, devices, ranks
        self._stack, self._watch = ExitStack(), Stopwatch()
        self._session: Session | None = None
        self._first_step, self._first_state = 0, dict[str, Floats]()
        self._announcing: list[Call] | None = None
        self._is_model_stale, self._is_open = False, True
        self._final: tuple[Trained, Run] | None = None

    def step(self) -> None:
        """Updates the tables with the gradients that have arrived since the last step."""
        rate, session = arguments.number("lr", self.lr, 0), self._started("step()")
        with self._working():
            self._is_model_stale = True
            session.step(rate)

    def look_ahead(
        self, loader: Iterable[_Batch], inputs: Callable[[_Batch], Mapping[str, Any]]
    ) -> Iterator[_Batch]:
        """Gives the loader's batches, having told the hardware of the look-ups of those to come.

        `inputs(batch)` maps each table's name to the tuple of arguments that its `forward` will
        get, or to a list of such tuples if it is used several times.
        """
        if not torch.is_grad_enabled():
            yield from loader
            return
        if self._session:
            with self._working():
                self._session.forget_coming()
        batches, coming = iter(loader), deque[_Batch]()
        depth = self._tuning.lookahead if self._variant.policy else 1
        while True:
            for batch in islice(batches, depth - len(coming)):
                calls = self._calls_of(inputs(batch))
                with self._working():
                    self._opened(calls).announce(calls)
                coming.append(batch)
            if not coming:
                return
            with self._working():
                (session := self._started("look_ahead")).begin_batch()
            yield coming.popleft()
            if self._variant.policy and session.has_gradients:
                raise InputError("with a policy, call step() once for each batch of look_ahead")
            with self._working():
                session.end_batch()

    @property
    def run(self) -> Run:
        """The simulated time, bytes and energy so far. The last check comes as the block ends."""
        return self._final[1] if self._final else self._described(self._present())

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes the result, the rows that were used, the report and the timeline."""
        steps = (run := self.run).counters["steps"]
        sizes = {"devices": self._devices, **asdict(self._tuning)} if self._variant.policy else {}
        shapes = {weight.name: list(weight.parameter.shape) for weight in self._weights}
        config = self._setup.config(
            description=f"a PyTorch model with {len(shapes):,} table{'s' * (len(shapes) > 1)}",
            tables=shapes,
            optimizer=self._optimizer.name,
            rate=self.lr,
            steps=steps,
            policy=self._variant.policy and self._variant.name,
            host_memory=self._variant.memory,
            ranks=self._ranks,
            **sizes,
        )
        time = quantity("time_s", run.time_s)
        verdict = (
            f"The tables' part of {steps:,} steps takes {time}, without the rest of the model."
        )
        if self._variant.policy and steps and run.time_s:
            verdict = summary.verdict(
                [run], [self._variant], steps, has_peers=self._setup.machine.device.peer_to_peer
            )
        remarks = self._setup.machine.capacity_remark(run.counters["load_bytes"] or 0, self._ranks)
        remarks += self._started("save").simulated.remarks()
        with claimed(Path(folder), resume=False):
            save_result(
                Result(
                    command="torch", config=config, runs=[run], verdict=verdict, remarks=remarks
                ),
                Path(folder),
            )

    def state_dict(self) -> dict[str, Any]:
        """The optimizer's name, its step count, and each table's state with a row for each row."""
        step, state = self._first_step, self._first_state
        if self._session:
            step, state = self._session.trainer.step, self._session.model.state(self._present())
        tensors = {name: torch.tensor(values) for name, values in state.items()}
        return {"optimizer": self._optimizer.name, "step": step, "state": tensors}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Takes what `state_dict` gave. It must come before the first look-up."""
        if self._session:
            raise InputError("load_state_dict must come before the first look-up in the block")
        if not isinstance(state_dict, Mapping) or not state_dict.keys() >= {
            "optimizer",
            "step",
            "state",
        }:
            raise InputError("load_state_dict expects what Hardware.state_dict gave")
        if (name := state_dict["optimizer"]) != self._optimizer.name:
            raise InputError(
                f"this is the state of {name!r}, but the optimizer is {self._optimizer.name!r}"
            )
        shapes = {weight.name: weight.parameter.shape for weight in self._weights}
        state = {
            table: torch.as_tensor(own).float().numpy().copy()
            for table, own in state_dict["state"].items()
        }
        for table, values in state.items():
            if table not in shapes:
                raise unknown("table", table, shapes)
            if values.shape != (
                shape := (shapes[table][0], self._optimizer.state_size(shapes[table][1]))
            ):
                raise InputError(
                    f"{table}: its state has shape {values.shape}, but expected {shape}"
                )
        self._first_step, self._first_state = arguments.whole("step", state_dict["step"], 0), state

    def look_up(self, weight: Weight, function: Any, input: Any, options: dict[str, Any]) -> Any:
        require_supported(weight, options)
        call = Call(weight, function, input, options)
        is_trained = torch.is_grad_enabled() and weight.parameter.requires_grad
        if is_trained and call.mode == "max":
            raise unsupported(weight, "training through mode 'max'")
        if self._announcing is not None:
            self._announcing.append(call)
            return call.result(torch.zeros(len(call.asked), weight.parameter.shape[1]))
        with self._working():
            session = self._opened([call])
            if is_trained and weight.number in session.model.frozen_tables:
                raise unsupported(weight, "unfreezing a table inside the block")
            sums = session.sums(call)
        return call.result(sums)

    def use(self, weight: Weight, name: str, run: Callable[[], Any]) -> Any:
        """The model may read a weight, once that is up to date, but not train or set it."""
        if self._is_model_stale and self._session:
            self._session.model.copy_to_model(self._present())
            self._is_model_stale = False
        version, result = weight.parameter._version, run()
        if self._session and weight.parameter._version != version:
            raise unsupported(weight, f"changing its weight inside the block, as {name} does")
        if (
            weight.parameter.requires_grad
            and getattr(result, "grad_fn", None)
            and torch.is_grad_enabled()
        ):
            raise unsupported(weight, f"training its weight through {name}, outside a look-up")
        return result

    def close(self, *, has_failed: bool = False) -> None:
        """Gives the model its trained weights, and verifies them."""
        with self._stack:
            if session := self._session:
                try:
                    with self._working(), suppress(*[NearmemError] * has_failed):
                        session.model.copy_to_model(session.present())
                        session.trainer.drain()
                        session.model.copy_to_model(trained := session.trainer.trained())
                        self._final = trained, self._described(trained)
                finally:
                    self._is_open = False
        self._is_open = False

    @contextmanager
    def _working(self) -> Iterator[None]:
        if not self._is_open:
            raise InputError("the `with` block of offload has ended")
        with self._watch.running(), torch._C.DisableTorchFunctionSubclass():
            yield

    def _opened(self, first: list[Call]) -> Session:
        """The tables are placed when the first look-ups show how they are used."""
        if not self._session:
            model = Tables(self._weights, self._devices, self._optimizer, self._first_state)
            training = Training(model, self._setup.machine, self._optimizer, self._tuning)
            job = training, self._setup, self._variant, self._ranks
            with Stopwatch.paused():
                self._session = Session(self._stack, *job, first, self._first_step)
        return self._session

    def _started(self, what: str) -> Session:
        if not self._session:
            raise InputError(f"{what} comes too early: the model has not looked anything up yet")
        return self._session

    def _present(self) -> Trained:
        if self._final:
            return self._final[0]
        with self._working():
            return self._started("run").present()

    def _described(self, trained: Trained) -> Run:
        session = self._started("run")
        run = summary.describe(session.simulated, self._setup, session.samples)
        values, ids = arrays.tables(session.model, self._optimizer, trained, {})
        wall_s = self._watch.total_s - session.trainer.reference_s
        return replace(run, arrays=values, ids=ids, digest=digest_of(values), wall_s=wall_s)

    def _calls_of(self, inputs: Mapping[str, Any]) -> list[Call]:
        """Runs each table's own `forward`, so that its arguments mean just what they will mean."""
        modules = {name: each for weight in self._weights for name, each in weight.modules.items()}
        if not isinstance(inputs, Mapping):
            raise arguments.refused("inputs(batch)", inputs, "a dict from tables' names to tuples")
        self._announcing = calls = list[Call]()
        try:
            for name, given in inputs.items():
                if name not in modules:
                    raise unknown("table", str(name), modules)
                for each in given if isinstance(given, list) else [given]:
                    modules[name].forward(*(each if isinstance(each, tuple) else [each]))
        finally:
            self._announcing = None
        return calls


@contextmanager
def offload(
    model: Any,
    optimizer: OptimizerChoice = "sgd",
    lr: float = 0.01,
    *,
    tables: Names = None,
    policy: PolicyChoice | None = None,
    devices: int | None = None,
    host_memory: str | None = None,
    lookahead: int = Tuning.lookahead,
    backlog: int = Tuning.backlog,
    chunk_kib: int = Tuning.chunk_kib,
    ranks: int | None = None,
    machine: MachineSource = None,
    engine: str = "rtl",
    seed: int = 0,
    verify: bool = True,
) -> Iterator[Hardware]:
    """Inside the block, the hardware looks up and updates `model`'s embedding tables.

    Call `step` on the result after each backward pass. The pooling units hold the tables, unless
    there is a `policy`: they then lie with `devices` devices across PCIe, as in `train_embeddings`,
    and the loop must take its batches from `look_ahead`. `tables` names some of the modules, as
    `named_modules` does. However the block ends, the model then has its trained weights.
    """
    setup = Setup(machine=load_machine(machine), engine=engine, seed=seed, verify=verify)
    if policy is not None:
        variant, *others = variants(policy_classes(policy), host_memory or "plain")
        if others:
            raise InputError("offload takes one policy and one kind of host memory")
        devices = arguments.optional_whole("devices", devices, 1, MAX_DEVICES) or 4
    elif devices is not None:
        raise InputError('devices needs a policy, such as policy="frugal"')
    else:
        memory = arguments.choice("host_memory", host_memory or "pool", ("pool", "cpu"))
        variant, devices = Variant("near-memory" if memory == "pool" else "host", None, memory), 1
    weights = find_weights(model, tables)
    for weight in weights:
        for module in weight.modules.values():
            require_supported(weight, vars(module))
    hardware = Hardware(
        weights,
        find_optimizer(optimizer),
        arguments.number("lr", lr, 0),
        variant,
        setup,
        Tuning(lookahead=lookahead, backlog=backlog, chunk_kib=chunk_kib),
        devices,
        arguments.optional_whole("ranks", ranks, 1, MAX_RANKS) or setup.machine.ranks,
    )
    for weight in weights:
        weight.parameter.grad = None  # so that the user's optimizer passes over it
    with taken_over(weights, hardware):
        try:
            yield hardware
        except BaseException:
            hardware.close(has_failed=True)
            raise
        hardware.close()
