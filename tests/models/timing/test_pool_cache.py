import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from nearmem.models.timing.pool.cache import CacheTags

LINES = 4
BURSTS = st.integers(0, 3 * LINES)


@given(st.lists(st.tuples(st.lists(st.tuples(BURSTS, st.booleans())), st.lists(BURSTS))))
def test_the_tags_follow_a_cache_that_takes_one_read_at_a_time(jobs):
    tags, lines = CacheTags(LINES), {}
    for reads, drops in jobs:
        expected = []
        for burst, fills in reads:
            expected.append(lines.get(burst % LINES) == burst)
            if fills:
                lines[burst % LINES] = burst
        lines = {line: burst for line, burst in lines.items() if burst not in drops}
        bursts, fills = np.array(reads, np.int64).reshape(-1, 2).T
        assert tags.read(bursts, fills.astype(bool)).tolist() == expected
        tags.drop(np.array(drops, np.int64))
