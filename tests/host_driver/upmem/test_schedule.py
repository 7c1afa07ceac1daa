from hypothesis import given
from hypothesis import strategies as st

from nearmem.host_driver.upmem.schedule import Schedule

WORK = st.dictionaries(st.integers(0, 3), st.integers(0, 100), min_size=1)


@given(st.lists(st.tuples(st.sampled_from(["kernel", "to_dpu"]), WORK, st.booleans())))
def test_each_rank_works_in_order_and_all_waiting_is_booked(calls):
    schedule, free_ps, now_ps = Schedule(), [0] * 4, 0
    for part, durations_ps, waits in calls:
        start_ps = max(now_ps, *(free_ps[rank] for rank in durations_ps))
        for rank, duration_ps in durations_ps.items():
            free_ps[rank] = start_ps + duration_ps
        schedule.add(part, durations_ps)
        if waits:
            schedule.wait(durations_ps)
            now_ps = start_ps + max(durations_ps.values())
        assert schedule.now_ps == now_ps
    schedule.drain()
    assert schedule.now_ps == max(free_ps) == sum(schedule.waited_ps.values())
