from contextlib import closing

import numpy as np
import pytest

from nearmem.host_driver.blocks.pool.driver import PoolDriver
from nearmem.models.machine import load_machine
from nearmem.sims.blocks.pool.native import open_bus
from tests.hdl.pool.jobs import COMPLETE, DEFAULT, EXTRAS, SMALL

LEAST = {"reads_in_flight": 2, "command_bursts": 16, "result_bursts": 16, "address_bits": 25}
ODD = {"reads_in_flight": 77, "command_bursts": 19, "result_bursts": 23, "address_bits": 44}


def with_lanes(lanes, sizes):
    changes = EXTRAS | {f"pool.{key}": value for key, value in {"lanes": lanes, **sizes}.items()}
    return pytest.param(load_machine(DEFAULT, changes), id=f"{lanes} lanes", marks=pytest.mark.full)


@pytest.fixture(
    params=[
        pytest.param(SMALL, id="fpga"),
        pytest.param(COMPLETE, id="complete"),
        pytest.param(DEFAULT, id="default"),
        with_lanes(2, LEAST),
        with_lanes(4, {"cache_kib": 1, "gradient_kib": 0, "rowwise_adagrad": False}),
        with_lanes(8, ODD | {"cache_kib": 16, "gradient_kib": 8}),
        with_lanes(16, LEAST | {"cache_kib": 1}),
    ]
)
def machine(request):
    return request.param


@pytest.fixture
def units(machine):
    with closing(open_bus(machine, 1)) as bus:
        yield PoolDriver(bus, machine)


@pytest.fixture
def complete():
    with closing(open_bus(COMPLETE, 1)) as bus:
        yield PoolDriver(bus, COMPLETE)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
