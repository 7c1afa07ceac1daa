"""The block API keeps its promises, over RTL and over the model alike."""

import numpy as np
import pytest

from nearmem.hdl.dma.interface import DEVICE_ADDRESS_BITS, PEER_WINDOW, SEQUENCE_BITS, Fault
from nearmem.host_driver.blocks.dma import api
from nearmem.host_driver.blocks.dma.api import HOST, Rows, TransferError
from nearmem.host_driver.blocks.dma.driver import RING_ENTRIES
from nearmem.models.errors import InputError
from tests.sims.blocks.dma.traffic import run_random
from tests.sizes import in_full


@pytest.mark.parametrize("jitter_ns", [0, 2000])
def test_random_transfers_move_their_bytes_and_no_others(simulate, engine, jitter_ns):
    assert len(run_random(simulate(engine, 3, pcie__jitter_ns=jitter_ns), 1, 300)) == 300


@pytest.mark.parametrize(("payload", "read"), [(128, 4096), (4096, 128), in_full(4096, 4096)])
def test_any_payload_and_read_limit(simulate, payload, read):
    limits = {"pcie__max_payload_bytes": payload, "pcie__max_read_bytes": read}
    scarce = {"pcie__completion_buffer_bytes": 4096, "pcie__posted_credit_bytes": 4096}
    run_random(simulate(devices=2, pcie__jitter_ns=300, **limits, **scarce), 2, 100)


@pytest.mark.full
@pytest.mark.parametrize(("bits", "tags", "blocks"), [(64, 4, 2), (128, 32, 8), (256, 128, 16)])
def test_any_width(simulate, bits, tags, blocks):
    shape = {"dma__data_bits": bits, "dma__tags": tags, "dma__index_blocks": blocks}
    scarce = {"dma__device_bursts": 8, "dma__foreground_burst": 1, "pcie__max_read_bytes": 4096}
    run_random(simulate(devices=2, pcie__jitter_ns=500, **shape, **scarce), 3, 1000)


def test_stalls_repeat_with_their_seed(simulate, engine):
    first, again, other = (
        run_random(simulate(engine, seed=seed, pcie__jitter_ns=2000), 0, 20) for seed in (1, 1, 2)
    )
    assert first == again != other


@pytest.mark.parametrize(
    "transfers", [3 * RING_ENTRIES, pytest.param(2**SEQUENCE_BITS + 9, marks=pytest.mark.full)]
)
def test_a_queue_finishes_in_order_however_many_wait(simulate, engine, transfers):
    dma = simulate(engine, pcie__jitter_ns=100, pcie__latency_ns=20)
    host, device = (dma.allocate(place, transfers, 4) for place in (HOST, 0))
    dma.write(host, np.arange(transfers, dtype=np.uint32))
    tickets = [dma.submit(0, host[n : n + 1], device[n : n + 1]) for n in range(transfers)]
    assert [done.ticket for done in dma.drain()] == tickets
    assert dma.read(device).view(np.uint32).ravel().tolist() == [*range(transfers)]


def test_long_transfers_take_several_descriptors_and_one_ticket(simulate, engine, monkeypatch):
    monkeypatch.setattr(api, "BYTES_PER_DESCRIPTOR", 30_000)
    dma, rows = simulate(engine), 2 * api.ROWS_PER_DESCRIPTOR + 1
    host, device, back = (dma.allocate(place, rows, 8) for place in (HOST, 0, HOST))
    order = np.random.default_rng(0).permutation(rows)
    dma.write(host, np.arange(rows))
    assert [dma.submit(0, host[order], device)] == [done.ticket for done in dma.wait()]
    assert [dma.submit(0, device, back)] == [done.ticket for done in dma.wait()]
    np.testing.assert_array_equal(dma.read(back).view(np.int64).ravel(), order)
    assert dma.traffic.descriptor_bytes == 6 * 36


def test_the_drivers_count_of_bytes_is_the_engines(simulate):
    dma = simulate()
    run_random(dma, 4, 50)
    counters = dma.counters()
    assert counters["read_bytes"] + counters["write_bytes"] == dma.traffic.link_bytes


def test_a_transfer_of_no_rows_finishes(simulate, engine):
    dma = simulate(engine)
    host, device = (dma.allocate(place, 4, 8) for place in (HOST, 0))
    for nothing in (slice(0), np.zeros(0, int)):
        assert [dma.submit(0, host[nothing], device[nothing])] == [
            done.ticket for done in dma.wait()
        ]
        assert dma.read(device[nothing]).shape == (0, 8)


def test_a_deadline_comes_first(simulate, engine):
    dma = simulate(engine)
    ticket = dma.submit(0, dma.allocate(HOST, 1, 8), dma.allocate(0, 1, 8))
    assert (dma.wait(1000), dma.now_ps) == ([], 1000)
    dma.advance(10**9)
    assert ([done.ticket for done in dma.wait()], dma.now_ps) == ([ticket], 10**9 + 1000)
    with pytest.raises(InputError, match="nothing to wait for"):
        dma.wait()


def test_a_failed_transfer_is_named_and_the_others_finish(simulate):
    dma = simulate()
    host, device = (dma.allocate(place, 8, 64) for place in (HOST, 0))
    nowhere = Rows(HOST, PEER_WINDOW + (5 << DEVICE_ADDRESS_BITS), 8, 64, 64)
    tickets = [dma.submit(0, source, device) for source in (host, nowhere, host)]
    dma.advance(10**7)
    with pytest.raises(TransferError, match="DMA transfer 1 failed: error completion") as caught:
        dma.wait()
    assert caught.value.faults == Fault.ERROR_COMPLETION
    assert [done.ticket for done in dma.wait()] == tickets[::2]


def test_a_timeout_that_a_healthy_link_could_miss_is_refused(simulate, engine):
    with pytest.raises(InputError, match=r"pcie\.completion_timeout_us"):
        simulate(engine, pcie__latency_ns=5000, pcie__completion_timeout_us=2)


def test_bad_transfers_are_refused(simulate):
    dma = simulate("model", 2)
    host, device = (dma.allocate(place, 8, 64) for place in (HOST, 0))
    with pytest.raises(ValueError, match="device 1 cannot copy from -1 to 0"):
        dma.submit(1, host, device)
    with pytest.raises(ValueError, match="rows of one shape"):
        dma.submit(0, host, device[:4])
    with pytest.raises(IndexError, match="rows 8 to 8 of 8"):
        host[np.array([8])]
    with pytest.raises(ValueError, match="index lists need 64 B"):
        dma.submit(0, host[np.arange(8)], device, index_space=dma.allocate(0, 1, 8))
    with pytest.raises(InputError, match="under 256 KiB"):
        dma.submit(0, dma.allocate(HOST, 1, 1 << 18)[np.array([0])], dma.allocate(0, 1, 1 << 18))
    with pytest.raises(InputError, match="1 TiB"):
        dma.allocate(0, 10**12, 64)
    assert not dma.outstanding
