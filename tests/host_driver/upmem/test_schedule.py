from hypothesis import given
from hypothesis import strategies as st

from nearmem.host_driver.upmem.schedule import Schedule, Step

STEP = st.builds(
    Step,
    st.sampled_from(["kernel", "to_dpu", "load"]),
    st.integers(0, 100).map(lambda number: 10_000 * number),
    st.sampled_from([None, "a", "b"]),
)
JOBS = st.lists(st.lists(STEP, max_size=3), min_size=1, max_size=5)


def ends_of(jobs, order):
    schedule, ends_ps = Schedule(), {}
    for job in order:
        schedule.start(job, {job: jobs[job]})
    while not schedule.is_idle:
        ended = schedule.advance()
        ends_ps |= dict.fromkeys(ended, schedule.clock_ps)
        assert schedule.is_free(ended)
    return schedule, ends_ps


@given(JOBS, st.randoms())
def test_nothing_is_faster_than_what_it_shares_and_order_does_not_matter(jobs, random):
    order = list(range(len(jobs)))
    schedule, ends_ps = ends_of(jobs, order)
    random.shuffle(order)
    shuffled, same_ends_ps = ends_of(jobs, order)
    assert ends_ps == same_ends_ps and schedule.parts_ps == shuffled.parts_ps
    steps = [step for job in jobs for step in job]
    for job, own in enumerate(jobs):
        assert ends_ps[job] >= sum(step.duration_ps for step in own)
    for shared in "ab":
        assert schedule.clock_ps >= sum(step.duration_ps for step in steps if step.shares == shared)
    assert schedule.clock_ps <= sum(step.duration_ps for step in steps) + 100


def test_a_transfer_that_overlaps_another_and_a_kernel():
    """The short transfer has half of the CPU until 20. Its kernel then hides the long one's end."""
    jobs = [[Step("to_dpu", 10, "cpu"), Step("kernel", 50)], [Step("to_dpu", 30, "cpu")]]
    schedule, ends_ps = ends_of(jobs, [0, 1])
    assert ends_ps == {1: 40, 0: 70}
    assert (schedule.parts_ps["to_dpu"], schedule.parts_ps["kernel"]) == (20, 50)
    spans = [(span.name, span.start_ps, span.end_ps) for span in schedule.timeline.spans]
    assert spans == [("to_dpu", 0, 40), ("kernel", 20, 70)]
