"""Random transfers for any implementation of the block API, checked against NumPy."""

import numpy as np

from nearmem.host_driver.blocks.dma.api import HOST

ROW_BYTES = (1, 3, 4, 63, 64, 100, 128, 256, 257, 1600, 4096, 5000)


def start_random(dma, rng, most_bytes):
    """Submits one transfer. Returns its ticket, its target with all between, and what is due."""
    device = int(rng.integers(dma.devices))
    far = rng.choice([HOST, HOST, *(n for n in range(dma.devices) if n != device)])
    row_bytes = int(rng.choice(ROW_BYTES))
    pitch_bytes = row_bytes + int(rng.choice([0, 0, 1, 64]))
    count = int(rng.integers(1, 2 + min(most_bytes // row_bytes, 300)))
    ends = []
    for place in rng.permutation([device, far]).tolist():
        whole = dma.allocate(place, 2 * count + 2, pitch_bytes)
        values = rng.integers(256, size=(len(whole), pitch_bytes), dtype=np.uint8)
        dma.write(whole, values)
        table = type(whole)(place, whole.address, len(whole), row_bytes, pitch_bytes)
        chosen = rng.permutation(2 * count)[:count] + 1 if rng.integers(2) else slice(1, count + 1)
        ends.append((whole, values, table[chosen], chosen))
    (_, values, source, taken), (whole, expected, target, put) = ends
    expected[put, :row_bytes] = values[taken, :row_bytes]
    space = dma.allocate(device, count + 8, 8) if rng.integers(2) else None
    ticket = dma.submit(device, source, target, background=bool(rng.integers(2)), index_space=space)
    return ticket, whole, expected


def run_random(dma, seed, transfers, most_bytes=8000):
    """Checks each transfer's bytes, and those around, as it finishes. Returns when each did."""
    rng, due, times = np.random.default_rng(seed), {}, []
    while transfers or due:
        for _ in range(min(int(rng.integers(not due, 6)), transfers)):
            ticket, *outcome = start_random(dma, rng, most_bytes)
            due[ticket] = outcome
            transfers -= 1
        for done in dma.wait(dma.now_ps + int(rng.integers(3_000_000))):
            whole, expected = due.pop(done.ticket)
            np.testing.assert_array_equal(dma.read(whole), expected)
            times.append((done.ticket, dma.now_ps))
    return times
