"""What the DPUs of a command have done, as a Run."""

from nearmem.host_driver.upmem.totals import Totals
from nearmem.sims.experiments.kernel.summary import summary
from nearmem.sims.result import Run
from nearmem.sims.setup import Setup, Stopwatch
from nearmem.sims.system.dpus import dpu_ledger
from nearmem.sims.system.ledger import Ledger

EXIT_STATUS = "exit_status"
_SHOWN_FAULTS = 4


def run_of(totals: Totals, status: int, setup: Setup, stopwatch: Stopwatch) -> Run:
    run = summary(
        "upmem",
        _ledger(totals),
        totals.account,
        setup,
        rtl_cycles=totals.rtl_cycles,
        wall_s=stopwatch.total_s,
        timeline=totals.schedule.timeline,
    )
    run.counters[EXIT_STATUS] = status
    run.tables |= totals.profiles.tables()
    return run


def remarks(totals: Totals, status: int) -> list[str]:
    faults = [f"A launch faulted. {fault}" for fault in totals.faults[:_SHOWN_FAULTS]]
    ending = [f"The command ended with status {status}."] * bool(status)
    return [*faults, *totals.remarks, *ending]


def energy_j(totals: Totals) -> float:
    return sum(_ledger(totals).energy_parts_j(totals.schedule.now_ps).values())


def _ledger(totals: Totals) -> Ledger:
    sizes = totals.most_dpus, totals.dpu_ps, totals.most_ranks
    return dpu_ledger(totals.machine, totals.account, *sizes)
