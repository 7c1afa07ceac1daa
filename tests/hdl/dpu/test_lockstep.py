import numpy as np
import pytest

from nearmem.host_driver.linear.job import Samples, prepare
from nearmem.host_driver.linear.settings import Settings
from nearmem.host_driver.linear.synthetic import parse_synthetic
from nearmem.host_driver.linear.workers import Workers
from nearmem.models.machine import Machine
from nearmem.models.machine.dpu import DpuConfig
from nearmem.sims.bench.dpu import source_of
from nearmem.sims.bench.dpu.kernels import KERNELS
from nearmem.sims.experiments.linear.settings import find_algorithms
from nearmem.sims.system.platform import System
from tests import ROOT
from tests.hdl.dpu import DEFAULT, ML
from tests.hdl.dpu.assembly import load_random
from tests.hdl.dpu.lockstep import LockstepDpu

EXAMPLES = ROOT / "examples"


def run_random(config, seed, tasklets, parts):
    with LockstepDpu(config) as dpu:
        load_random(dpu, seed, tasklets or config.tasklets, parts)
        dpu.launch()
        assert dpu.compared > parts


@pytest.mark.parametrize(("tasklets", "parts"), [(1, 900), (3, 900), (12, 300), (None, 120)])
def test_random_programs(config, tasklets, parts):
    run_random(config, parts + (tasklets or 0), tasklets, parts)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(50))
def test_many_random_programs(config, seed):
    run_random(config, seed, seed % config.tasklets + 1, 900)


@pytest.mark.full
def test_the_smallest_dpu():
    run_random(DpuConfig(tasklets=1, iram_kib=1, wram_kib=4, dma_setup_cycles=63), 0, 1, 50)


@pytest.mark.full
@pytest.mark.parametrize("key", ["wide_loads", "dot_product", "rounding_shift"])
def test_each_option_alone(key):
    run_random(DpuConfig(**{key: True}), 0, 12, 600)


@pytest.mark.parametrize(("name", "size"), [("copy", 1000), ("va", 150), ("red", 99), ("gemv", 6)])
def test_benchmarks(name, size):
    with LockstepDpu(DEFAULT) as dpu:
        dpu.load(source_of(name), tasklets=3, defines={"BLOCK_BYTES": 96})
        np.testing.assert_array_equal(*KERNELS[name].run(dpu, size, np.random.default_rng(0)))


def test_the_example_with_its_printf_and_floating_point(config):
    with LockstepDpu(config) as dpu:
        dpu.load(EXAMPLES / "histogram.c", tasklets=4)
        dpu.broadcast("values", np.arange(600, dtype=np.uint8))
        dpu.broadcast("size", 600)
        assert dpu.launch().output == {0: "8.0% are below 16\n"}


@pytest.mark.parametrize(
    ("data", "algorithm", "loss", "config"),
    [
        ("dense:samples=12,features=19", "admm", "lr", ML),
        ("sparse:samples=12,features=40,nonzeros=4", "admm", "lr", DEFAULT),
        ("dense:samples=12,features=19", "ga-sgd", "svm", DEFAULT),
        ("sparse:samples=12,features=40,nonzeros=4", "ma-sgd", "svm", ML),
    ],
)
def test_training(data, algorithm, loss, config):
    settings = Settings(dpus=1, epochs=1, batch=6, tasklets=4, loss=loss)
    samples = Samples.of(parse_synthetic(data, 1, 0).draw(12), settings, config)
    job = prepare(find_algorithms(algorithm)[0], settings, samples, config)
    with LockstepDpu(config) as dpu:
        job.load(dpu)
        (state,) = job.epochs(Workers(dpu, job.layout, job.plan, System(Machine())))
    assert state["weights"].any() and dpu.compared > 2000
