"""A run's time, bound, energy and bottleneck agree, whatever the job and the machine."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nearmem
from nearmem.models.machine.sides import host_side
from nearmem.models.timing.dma.link import ps_per_byte
from nearmem.sims.system.events import Part
from tests.sizes import given_some


@st.composite
def machines(draw):
    """Each makes other parts scarce. None changes the RTL or its fitted model."""
    keys = {
        "host.threads": [1, 4, 56],
        "host.parallel_speedup": [0, 3],
        "host.core_gb_per_s": [0, 100],
        "host.tlb_miss_ns": [0, 50],
        "host.cache_mb": [0, 0.25, 105],
        "host.cache_gb_per_s": [5, 560],
        "host.count_ns": [0, 50],
        "host.sort_ns": [0, 50],
        "host.apply_128b_ns": [1, 200],
        "device.measured_step_us": [1, 100],
        "device.transfer_us": [0, 6],
    }
    chosen = {key: draw(st.sampled_from(values)) for key, values in keys.items()}
    preset, ranks = draw(st.sampled_from([("recnmp", 2), ("server", 1), ("server", 4), ("cxl", 8)]))
    chosen["cxl.host_ranks"] = draw(st.sampled_from([0, 16]))
    return nearmem.load_machine(preset, chosen).with_ranks(ranks)


def check(run, machine, devices=0):
    """The bytes and seconds are taken back out of the energy, without the ledger's help."""
    joules, energy, time_s = run.energy_parts_j, machine.energy, run.time_s

    def size_bytes(part, pj_per_bit):
        return joules.get(part, 0) / (8e-12 * pj_per_bit)

    chips_bytes = size_bytes("dram_read", energy.dram_read_pj_per_bit)
    chips_bytes += size_bytes("dram_write", energy.dram_write_pj_per_bit)
    # An expander is powered if the run uses it, or if the host has no other memory.
    sides = {host_side(machine), *[machine] * ("pool_standby" in joules)}
    ranks = sum(side.ranks for side in sides)
    channel_gb_per_s = sum(side.dram.peak_gb_per_s for side in sides)
    rank_gb_per_s = machine.dram.peak_gb_per_s / machine.dram.channels * ranks
    plain_gb_per_s = machine.host.memory_gb_per_s * (not machine.host.same_dram)
    needed_s = [
        size_bytes("channel", energy.channel_pj_per_bit)
        / (channel_gb_per_s + plain_gb_per_s)
        / 1e9,
        chips_bytes / (rank_gb_per_s + plain_gb_per_s) / 1e9,
        size_bytes("cxl", energy.cxl_pj_per_bit) / (2e9 * machine.cxl.gb_per_s),
        size_bytes("host_cache", energy.host_cache_pj_per_bit) / machine.host.cache_gb_per_s / 1e9,
        size_bytes("pcie", energy.pcie_pj_per_bit)
        * ps_per_byte(machine.pcie)
        / (2e12 * devices or 1),
        joules.get("host_cpu", 0) / energy.host_thread_w / machine.host.threads,
        joules.get("gpu_compute", 0) / energy.gpu_busy_w / (devices or 1),
    ]
    assert 0 < max(needed_s) <= 1.000001 * run.metrics["bound_s"] <= 1.001 * time_s
    assert sum(run.breakdown_s.values()) == pytest.approx(time_s)
    assert sum(joules.values()) == pytest.approx(run.energy_j)
    assert joules["dram_standby"] == pytest.approx(ranks * time_s * energy.dram_standby_mw / 1e3)

    assert max(run.busy_s.values()) == run.metrics["bound_s"]
    if run.metrics["bound_s"] > 0.95 * time_s:
        full = [Part[name.upper()] for name, own_s in run.busy_s.items() if own_s > 0.8 * time_s]
        assert any(part.value in run.bottleneck for part in full)


ENGINES = st.sampled_from(["model", "model", "rtl"])
ALPHAS, BAGS = st.sampled_from([0, 1.05]), st.sampled_from([1, 4, 30])
OPTIMIZERS = st.sampled_from(["sgd", "rowwise-adagrad", "adagrad"])


@given_some(
    machines(),
    ENGINES,
    ALPHAS,
    BAGS,
    st.sampled_from(["auto", "units", "table", "row", "column", "hybrid"]),
    st.one_of(
        st.fixed_dictionaries({"train": st.just(True), "optimizer": OPTIMIZERS}),
        st.fixed_dictionaries({"qps": st.sampled_from([None, 1e4, 1e9])}),
    ),
    examples=(12, 25),
)
def test_pool(machine, engine, alpha, bag, placement, job):
    trace = f"zipf:alpha={alpha},rows=1e5,tables=3,bags=128,bag={bag}"
    options = {"machine": machine, "engine": engine, "placement": placement, "verify": False}
    for run in nearmem.compare_pooling(trace, dim=32, batch=32, **options, **job):
        check(run, machine)


@given_some(
    machines(),
    ENGINES,
    ALPHAS,
    BAGS,
    st.sampled_from([1, 4]),
    OPTIMIZERS,
    st.sampled_from(["lookup", "dlrm"]),
    st.sampled_from(
        [(policy, "plain") for policy in ("bounce", "pooled-p2p", "frugal", "prefetch")]
        + [(policy, memory) for policy in ("fifo", "prefetch") for memory in ("cpu", "pool")]
    ),
    examples=(12, 25),
)
def test_embed(machine, engine, alpha, bag, devices, optimizer, learner, design):
    (run,) = nearmem.train_embeddings(
        f"zipf:alpha={alpha},rows=1e5,tables=3,bag={bag}",
        *(learner, design[0], devices),
        **{"host_memory": design[1], "optimizer": optimizer, "dim": 32, "batch": 16, "steps": 3},
        **{"machine": machine, "engine": engine, "verify": False},
    )
    check(run, machine, devices)


@settings(max_examples=10)
@given(
    machine=machines(),
    memory=st.sampled_from(["pool", "cpu"]),
    rule=st.sampled_from(["SGD", "Adam"]),
    policy=st.sampled_from([None, "prefetch"]),
)
def test_a_pytorch_model(torch, machine, memory, rule, policy):
    model = torch.nn.Sequential(torch.nn.EmbeddingBag(5000, 32), torch.nn.Linear(32, 300))
    optimizer = getattr(torch.optim, "SGD" if policy else rule)(model.parameters(), 0.01)
    batches = list(torch.randint(5000, (3, 32, 8), generator=torch.Generator().manual_seed(0)))
    options = {"policy": policy, "devices": 2} if policy else {}
    with nearmem.torch.offload(
        model, machine=machine, engine="model", host_memory=memory, **options
    ) as hardware:
        for ids in hardware.look_ahead(batches, lambda ids: {"0": (ids,)}) if policy else batches:
            optimizer.zero_grad()
            model(ids).sum().backward()
            optimizer.step()
    check(hardware.run, machine, options.get("devices", 0))
