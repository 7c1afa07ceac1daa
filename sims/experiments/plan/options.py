"""The machines that one could buy. Each is the user's own, with something added."""

from collections.abc import Iterator
from dataclasses import dataclass

from nearmem.models.machine import Machine, load_machine
from nearmem.models.machine.dram import MAX_RANKS
from nearmem.models.machine.files import preset_keys
from nearmem.models.machine.prices import added_usd, host_usd
from nearmem.models.machine.sides import host_side

HOST = "host"
GPU_COUNTS = 2, 4, 8
_MODULE_RANKS = 2
_EXPANDER_GIB = 64, 128, 256, 512
_USABLE = 0.9  # of an expander, since tables do not divide evenly among its ranks
_SIZES = {"channels", "ranks", "rank_gib", "gib_price_usd"}


@dataclass(frozen=True)
class Option:
    name: str
    machine: Machine
    preset: str = ""
    """The one that it is most like, which keeps its command short."""
    gpus: int = 0
    has_units: bool = False
    added_gib: float = 0
    """The memory that its host has beyond the user's. Modules that it takes out earn nothing."""

    @property
    def config(self) -> dict[str, object]:
        """As much of a result's `config` as tells `unused_keys` which parts the option has."""
        return {"policy": self.gpus, "host_memory": ["pool"] * self.has_units}

    def price_usd(self) -> float:
        machine = self.machine
        modules_usd = max(self.added_gib, 0) * machine.dram.gib_price_usd
        parts_usd = added_usd(machine, self.gpus, has_units=self.has_units)
        return host_usd(machine, machine.host_gib - self.added_gib) + modules_usd + parts_usd


def options(mine: Machine, table_bytes: int, *, train: bool) -> Iterator[Option]:
    """An expander or a card that `mine` has already is taken as it is described."""
    host = _host(mine)
    yield Option(HOST, host)
    for modules in 1, 2:
        machine = _with_modules(host, modules)
        name, preset = f"units-{modules}dpc", "server-2dpc" if modules == 2 else "server"
        added_gib = machine.host_gib - host.host_gib
        yield Option(name, machine, preset, has_units=True, added_gib=added_gib)
    expander = mine if mine.cxl.enabled else _with_expander(host, table_bytes)
    yield Option("cxl", expander, "cxl", has_units=True)
    card = mine if mine.card.enabled else load_machine(host, preset_keys("u280"))
    yield Option("card", card, "u280", has_units=True)
    for count in GPU_COUNTS * train:
        yield Option(f"{count}-gpus", _with_gpus(host), "rtx4090", gpus=count)


def _host(mine: Machine) -> Machine:
    """With a card, the keys that its preset names describe the card and not the host."""
    if mine.card.enabled:
        usual = Machine().model_dump()
        names = (key.split(".") for key in preset_keys("u280"))
        return load_machine(mine, {f"{part}.{key}": usual[part][key] for part, key in names})
    return host_side(mine).changed("cxl", enabled=False)


def _with_modules(host: Machine, modules: int) -> Machine:
    """A host with four ranks on a channel, or more, counts as having two modules there."""
    present = 2 if host.ranks >= 2 * _MODULE_RANKS * host.dram.channels else 1
    if modules == present:
        return host
    ranks = min(host.ranks * modules // present, MAX_RANKS)
    # Only DDR5-4800 is known to slow down with a second module.
    speeds = [
        load_machine(name).dram.model_dump(exclude=_SIZES) for name in ("server", "server-2dpc")
    ]
    is_known = host.dram.model_dump(exclude=_SIZES) == speeds[present - 1]
    dram = (speeds[modules - 1] if is_known else {}) | {"ranks": ranks}
    memory_gib = host.host.memory_gib * ranks / host.ranks
    return load_machine(host, {"dram": dram, "host.memory_gib": memory_gib})


def _with_expander(host: Machine, table_bytes: int) -> Machine:
    """The smallest that holds the tables. Its modules are of the host's standard."""
    own, usual = host.dram, load_machine("cxl").dram
    size_gib = next(
        (n for n in _EXPANDER_GIB if table_bytes <= _USABLE * n * 2**30), _EXPANDER_GIB[-1]
    )
    ranks = max(usual.ranks, usual.channels * host.pool.ranks_per_unit)
    dram = {"channels": usual.channels, "ranks": ranks, "rank_gib": size_gib / ranks}
    link = {"enabled": True, "host_channels": own.channels, "host_ranks": host.ranks}
    # The host's ranks would otherwise count as large as the expander's.
    memory_gib = host.host.memory_gib if dram["rank_gib"] == own.rank_gib else host.host_gib
    return load_machine(host, {"dram": dram, "cxl": link, "host.memory_gib": memory_gib})


def _with_gpus(host: Machine) -> Machine:
    """The default device is none that is sold, so RTX 4090s take its place."""
    usual, given = Machine().device, host.given_keys
    is_unnamed = all(f"device.{k}" in given or v == getattr(usual, k) for k, v in host.device)
    keys = preset_keys("rtx4090") if is_unnamed else {}
    keys = {key: value for key, value in keys.items() if key not in given}
    return load_machine(host, keys | {"device.measured_step_us": 0})
