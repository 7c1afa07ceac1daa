"""What the programs of one command have done."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from nearmem.host_driver.blocks.dpu.api import Account
from nearmem.host_driver.upmem.profiles import Profiles
from nearmem.host_driver.upmem.schedule import Schedule
from nearmem.models.machine import Machine


@dataclass
class Totals:
    """The time is that of the devices alone, without loading."""

    machine: Machine
    energy_j: Callable[["Totals"], float]
    """Gives the energy so far, which a program's probe reads."""
    schedule: Schedule[Callable[[], None]] = field(default_factory=Schedule)
    """Its jobs answer a call once that has ended."""
    counters: Counter[str] = field(default_factory=Counter)
    profiles: Profiles = field(default_factory=Profiles)
    program_files: set[str] = field(default_factory=set)
    """The absolute paths that dpu_load has read."""
    faults: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    rtl_cycles: int = 0
    most_dpus: int = 0
    most_ranks: int = 0
    """The most that were allocated at one time."""
    dpu_ps: int = 0
    """The time for which each DPU was allocated, summed."""

    @property
    def account(self) -> Account:
        schedule = self.schedule
        load_ps = schedule.clock_ps - schedule.now_ps
        return Account(dict(schedule.parts_ps), self.counters, load_ps)
