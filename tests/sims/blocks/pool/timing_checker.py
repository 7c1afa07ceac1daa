"""Checks a log of DRAM commands against JEDEC's timing rules. It shares nothing with the model."""

from collections import defaultdict
from itertools import pairwise, product

from nearmem.sims.system.memory.controllers import Command

ACT, RD, WR, PRE, PREA, REF = Command
# How much of (rank, bank group, bank) two commands must share for a rule to apply.
RANK, GROUP, BANK = 1, 2, 3


def least_gaps(t):
    """Each rule: its name, the earlier command, the later one, their scope, and the cycles."""
    burst = t.burst_length // 2
    write_data = t.cwl + burst
    return [
        ("t_rcd", ACT, RD, BANK, t.t_rcd),
        ("t_rcd", ACT, WR, BANK, t.t_rcd),
        ("t_ras", ACT, PRE, BANK, t.t_ras),
        ("t_ras", ACT, PREA, RANK, t.t_ras),
        ("t_rrd_l", ACT, ACT, GROUP, t.t_rrd_l),
        ("t_rrd_s", ACT, ACT, RANK, t.t_rrd_s),
        ("t_rp", PRE, ACT, BANK, t.t_rp),
        ("t_rp", PRE, REF, RANK, t.t_rp),
        ("t_rp", PREA, ACT, RANK, t.t_rp),
        ("t_rp", PREA, REF, RANK, t.t_rp),
        ("t_rtp", RD, PRE, BANK, t.t_rtp),
        ("t_rtp", RD, PREA, RANK, t.t_rtp),
        ("t_wr", WR, PRE, BANK, write_data + t.t_wr),
        ("t_wr", WR, PREA, RANK, write_data + t.t_wr),
        ("t_wtr_l", WR, RD, GROUP, write_data + t.t_wtr_l),
        ("t_wtr_s", WR, RD, RANK, write_data + t.t_wtr_s),
        ("read to write", RD, WR, RANK, t.cl + burst + 2 - t.cwl),
        ("t_ccd_l_wr", WR, WR, GROUP, t.t_ccd_l_wr),
        *(("t_ccd_l", *pair, GROUP, t.t_ccd_l) for pair in product((RD, WR), repeat=2)),
        *(("t_ccd_s", *pair, RANK, t.t_ccd_s) for pair in product((RD, WR), repeat=2)),
        *(("t_rfc", REF, later, RANK, t.t_rfc) for later in Command),
    ]


def broken_rules(log, timings, ranks):
    """The names of the rules that the commands break."""
    commands = log.tolist()
    checks = _gaps, _bank_states, _activate_window, _data_bus
    broken = {name for check in checks for name in check(commands, timings)}
    slots = {(cycle, timings.row_command_bus and kind in (RD, WR)) for cycle, kind, *_ in commands}
    if len(slots) < len(commands) or any(b[0] < a[0] for a, b in pairwise(commands)):
        broken.add("one command a cycle")
    for rank in range(ranks):
        refreshes = [cycle for cycle, kind, at, *_ in commands if (kind, at) == (REF, rank)]
        # The standard lets eight be put off. This controller must never owe more than one.
        ends = enumerate([*refreshes, commands[-1][0]])
        if any(cycle // timings.t_refi > done + 1 for done, cycle in ends):
            broken.add("t_refi")
    return broken


def _gaps(commands, timings):
    rules, latest = defaultdict(list), {}
    for name, earlier, later, scope, cycles in least_gaps(timings):
        rules[later].append((name, earlier, scope, cycles))
    for cycle, kind, *place, _ in commands:
        for name, earlier, scope, cycles in rules[kind]:
            if cycle - latest.get((earlier, *place[:scope]), -cycles) < cycles:
                yield name
        for scope in (RANK, GROUP, BANK):
            latest[kind, *place[:scope]] = cycle


def _bank_states(commands, timings):
    open_rows = defaultdict(dict)
    for _, kind, rank, group, bank, row in commands:
        rows = open_rows[rank]
        if kind == ACT and (group, bank) in rows:
            yield "activate of an open bank"
        if kind in (RD, WR) and rows.get((group, bank)) != row:
            yield "access to a row that is not open"
        if kind == REF and rows:
            yield "refresh with a bank open"
        if kind == ACT:
            rows[group, bank] = row
        elif kind == PRE:
            rows.pop((group, bank), None)
        elif kind == PREA:
            rows.clear()


def _activate_window(commands, timings):
    activates = defaultdict(list)
    for cycle, kind, rank, *_ in commands:
        if kind == ACT:
            activates[rank].append(cycle)
            if len(activates[rank]) > 4 and cycle - activates[rank][-5] < timings.t_faw:
                yield "t_faw"


def _data_bus(commands, timings):
    """A rank drives the data of its reads, and the controller that of all writes."""
    bursts = sorted(
        (cycle + timings.cl, rank) if kind == RD else (cycle + timings.cwl, -1)
        for cycle, kind, rank, *_ in commands
        if kind in (RD, WR)
    )
    for (start, driver), (next_start, next_driver) in pairwise(bursts):
        if next_start < start + timings.burst_length // 2:
            yield "data collide"
        elif (
            driver != next_driver
            and next_start < start + timings.burst_length // 2 + timings.t_rtrs
        ):
            yield "t_rtrs"
