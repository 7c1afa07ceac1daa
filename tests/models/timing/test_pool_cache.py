import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from nearmem.models.timing.pool.cache import CacheTags

LINES = 8
ROWS = st.lists(st.tuples(st.integers(0, 12), st.booleans()), max_size=8)
KINDS = st.sampled_from(["look up", "update", "write back"])


@given(st.lists(st.tuples(KINDS, st.sampled_from([16, 4, 4, 2, 3, 1]), ROWS)))
def test_the_tags_follow_a_cache_that_takes_one_burst_at_a_time(jobs):
    tags, lines, pinned = CacheTags(LINES), {}, set()
    for kind, size, rows in jobs:
        if kind == "write back":
            assert set(tags.write_back().tolist()) == {lines[line] for line in pinned}
            pinned.clear()
            continue
        is_update = kind == "update"
        rows = list(dict(rows).items()) if is_update else rows
        hits, takes = np.zeros((2, len(rows), size), bool)
        for place in np.ndindex(hits.shape):
            row, wants = rows[place[0]]
            line = (burst := row * size + place[1]) % LINES
            hits[place] = hit = lines.get(line) == burst
            takes[place] = hit and is_update if line in pinned else wants and (is_update or not hit)
            if takes[place]:
                lines[line] = burst
                pinned |= {line} if is_update else set()
        numbers, marks = np.array(rows, np.int64).reshape(-1, 2).T
        found = (tags.rewrite if is_update else tags.read)(numbers * size, size, marks > 0)
        rest = (takes.sum(axis=1), (hits | takes).sum()) if is_update else (takes.sum(),)
        np.testing.assert_equal(found, (hits.sum(axis=1), *rest))
