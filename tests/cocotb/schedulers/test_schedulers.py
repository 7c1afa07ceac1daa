"""Each job is compared with NumPy bit for bit, and then again with its consensus or gate broken."""

import pytest

from tests.cocotb.schedulers.top import run_on_instances
from tests.hdl.pool.jobs import EXTRAS

full = pytest.mark.full
QUICK_HOST = {"device.measured_step_us": 0.3, "host.reaction_ns": 200, "pcie.doorbell_ns": 20}


@pytest.mark.parametrize(
    ("preset", "dpus", "epochs", "samples", "features", "batch", "breaks"),
    [
        ("dpu-ml", 3, 3, 12, 3, 4, ["loses a model"]),
        pytest.param("default", 8, 6, 128, 8, 8, ["loses a model", "sends no duals"], marks=full),
    ],
    ids=["3 DPUs", "8 DPUs"],
)
def test_admm(preset, dpus, epochs, samples, features, batch, breaks):
    options = {"dpus": dpus, "epochs": epochs, "batch": batch, "tasklets": batch}
    job = {"options": options, "samples": samples, "features": features, "breaks": breaks}
    run_on_instances({"dpu": dpus}, "admm", preset, {}, job)


@pytest.mark.parametrize(
    ("policy", "devices", "steps", "bags"),
    [
        ("frugal", 2, 4, 6),
        *(
            pytest.param(policy, 4, 16, 24, marks=full)
            for policy in ("write-through", "fifo", "frugal", "prefetch")
        ),
    ],
)
def test_frugal(policy, devices, steps, bags):
    job = {"policy": policy, "learner": {"devices": devices, "steps": steps, "bags": bags}}
    run_on_instances({"dma": devices}, "frugal", "fpga", QUICK_HOST, job)


@full
@pytest.mark.parametrize(
    ("policy", "optimizer", "devices", "units", "steps", "bags"),
    [
        ("prefetch", "rowwise-adagrad", 2, 2, 3, 3),
        ("frugal", "sgd", 4, 4, 10, 8),
        ("prefetch", "rowwise-adagrad", 4, 4, 10, 8),
    ],
)
def test_the_join(policy, optimizer, devices, units, steps, bags):
    learner = {"devices": devices, "steps": steps, "bags": bags, "bag": 3}
    job = {"policy": policy, "optimizer": optimizer, "units": units, "learner": learner}
    run_on_instances({"dma": devices, "pool": units}, "join", "fpga", QUICK_HOST | EXTRAS, job)
