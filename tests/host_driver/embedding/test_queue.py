import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nearmem.host_driver.embedding.frugal.directory import Directory
from nearmem.host_driver.embedding.frugal.queue import NEVER, StepQueue

ITEMS = st.integers(0, 39)
PRIORITIES = st.one_of(st.integers(0, 5), st.sampled_from([NEVER, 2**40, 70_000]))
OPERATIONS = st.one_of(
    st.tuples(st.just("put"), st.dictionaries(ITEMS, PRIORITIES)),
    st.tuples(st.just("remove"), st.sets(ITEMS)),
    st.tuples(st.just("pop"), st.tuples(st.integers(0, 20), PRIORITIES)),
)


def ints(values):
    return np.array(list(values), np.int64)


@given(st.lists(OPERATIONS, max_size=30))
def test_the_queue_agrees_with_a_sorted_list(operations):
    queue, held = StepQueue(40), {}
    for name, argument in operations:
        if name == "pop":
            count, up_to = argument
            gone = [item for item in sorted(held, key=held.get) if held[item] <= up_to][:count]
            assert queue.pop(count, up_to).tolist() == gone
        elif name == "put":
            queue.put(ints(gone := argument), ints(argument.values()))
        else:
            queue.remove(ints(gone := argument))
        held = {item: priority for item, priority in held.items() if item not in gone}
        held |= argument if name == "put" else {}
        assert (len(queue), queue.lowest()) == (len(held), min(held.values(), default=NEVER))
        assert np.flatnonzero(queue.holds(np.arange(40))).tolist() == sorted(held)


@pytest.mark.parametrize("size", [1000, 10_000, 100_000])
def test_moving_entries_for_ever_takes_bounded_work_and_room_and_keeps_their_order(size):
    random, queue, batch = np.random.default_rng(0), StepQueue(size), size // 10
    priorities, arrivals = np.zeros(size, int), np.arange(size)
    queue.put(np.arange(size), priorities)
    for turn in range(1, 101):
        items = random.choice(size, batch, replace=False)
        priorities[items], arrivals[items] = random.integers(3, size=batch), turn * size
        arrivals[items] += np.arange(batch)
        queue.put(items, priorities[items])
    assert queue.entries_visited < 5 * 100 * batch
    assert sum(len(b) for slot in queue._slots.values() for _, b in slot.blocks) < 3 * size
    assert np.array_equal(queue.pop(size), np.lexsort((arrivals, priorities)))


@given(st.lists(st.tuples(st.integers(0, 2**40), st.sampled_from([1, 2**12, 2**32])), max_size=4))
def test_the_directory_numbers_keys_in_order_of_first_sight(ranges):
    directory, numbers = Directory(), {}
    for first, stride in ranges + ranges[:1]:
        keys = (first + stride * np.arange(1500))[::-1].copy()
        expected = [numbers.setdefault(key, len(numbers)) for key in keys.tolist()]
        assert directory.rows(keys).tolist() == expected
    assert directory.keys.tolist() == list(numbers)
