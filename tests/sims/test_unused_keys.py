"""A key that was set in vain is named, and a key that is named changes no figure."""

import random
from contextlib import suppress
from itertools import cycle

import numpy as np
import pytest

import nearmem
from nearmem.models.errors import InputError
from nearmem.models.machine import load_machine
from nearmem.models.machine.files import machine_toml
from nearmem.models.text import flattened
from nearmem.sims.unused_keys import unused_keys
from tests import ROOT
from tests.sizes import in_full

POOL = "pool zipf:rows=1e4,tables=2,bags=16,bag=8 --dim 16 --ranks 2"
EMBED = "embed zipf:rows=1000,bag=4 --batch 16 --steps 2 --devices 2"
LINEAR = "linear dense:samples=64,features=8 --dpus 2 --epochs 1"
JOBS = [
    POOL,
    f"{POOL} --engine model --train --placement hybrid",
    f"{POOL} --engine model --qps 1e5 --batch 2",
    f"{EMBED} --policy bounce,p2p,pooled-bounce,frugal,prefetch",
    f"{EMBED} --engine model --host-memory plain,cpu --ranks 2",
    f"{EMBED} --engine model --host-memory pool --ranks 2 --dim 16",
    f"{EMBED} --engine model --learner dlrm",
    LINEAR,
    f"kernel {ROOT / 'examples/histogram.c'} --broadcast size=64",
    "bench dram",
    "bench pcie --link gen3x8",
    "bench dpu va --size 1024",
]
MACHINES = [
    {"host.same_dram": False},
    {"host.same_dram": True, "cxl.enabled": True, "device.measured_step_us": 90},
]


def changed(machine, keys, rng):
    """The machine with another valid value for each of these keys, and the keys that have none."""
    values, stuck = dict(flattened(machine.model_dump())), []
    for key in keys:
        value = values[key]
        if isinstance(value, bool | str):
            others = [not value, "software"]
        else:
            others = [*rng.sample([value * 2, value // 2], 2), value + 1, 4, 32, 256]
        for other in (each for each in others if each != value):
            with suppress(InputError):
                machine = load_machine(
                    machine, {key: other, "host.same_dram": machine.host.same_dram}
                )
                break
        else:
            stuck.append(key)
    return machine, stuck


@pytest.mark.parametrize(
    ("job", "settings"),
    [
        *zip(JOBS, cycle(MACHINES)),
        *(in_full(*each) for each in zip(JOBS, cycle(MACHINES[::-1]))),
        *((job, {"card.enabled": True}) for job in (JOBS[1], "bench dram")),
    ],
    ids=lambda each: str(each).replace(str(ROOT), ""),
)
def test_the_keys_that_would_be_named_change_no_figure(cli, tmp_path, job, settings):
    def simulate(machine):
        (path := tmp_path / "machine.toml").write_text(machine_toml(machine))
        result = cli(*job.split(), "--machine", path, "--json").json
        runs = [run | {"wall_s": 0} for run in result["runs"]]
        return result, (runs, result["tables"], result["verdict"])

    machine = load_machine("recnmp", settings)
    result, figures = simulate(machine)
    keys = unused_keys(machine, result["command"], result["config"])
    other, stuck = changed(machine, keys, random.Random(job))
    assert keys and not stuck
    assert simulate(other)[1] == figures


@pytest.mark.parametrize(
    ("job", "settings", "remark"),
    [
        (POOL, "dpu.tasklets=16", "dpu.tasklets has no effect, since this job has no DPUs."),
        (POOL, "dram.ranks=4", "dram.ranks has no effect, since the job has its own number"),
        (POOL, "energy.pool_cache_pj=9", "since pool.cache_kib and pool.gradient_kib are 0."),
        (POOL, "host.memory_gb_per_s=9 host.same_dram=true", "since host.same_dram is on."),
        (LINEAR, "pcie.lanes=4 dma.tags=8", "dma.tags and pcie.lanes have no effect"),
        (EMBED, "dram.cl=20", "dram.cl has no effect, since host.same_dram is off."),
        (EMBED, "pool.lanes=4", "pool.lanes has no effect, since this job has no pooling units."),
        (EMBED, "device.fp32_tflops=1", "since this learner assumes the time of its compute."),
        (EMBED, "device.fp32_tflops=1 device.measured_step_us=9", "replaces the roofline."),
    ],
)
def test_a_key_that_was_set_in_vain_is_named(cli, job, settings, remark):
    flags = [f"--set={each}" for each in settings.split()]
    result = cli(*job.split(), "--machine=recnmp", "--engine=model", "--json", *flags).json
    (found,) = (each for each in result["remarks"] if "no effect" in each)
    assert remark in found


def test_only_what_the_user_changed_is_named(cli, tmp_path):
    def named(machine):
        result = cli(*POOL.split(), "--engine=model", "--json", "--machine", machine).json
        return [each for each in result["remarks"] if "no effect" in each]

    (own := tmp_path / "own.toml").write_text('extends = "server"\n[cxl]\nlatency_ns = 2000')
    assert named(own) == ["cxl.latency_ns has no effect, since cxl.enabled is off."]
    (printed := tmp_path / "printed.toml").write_text(machine_toml(load_machine()))
    assert named(printed) == named("upmem,rtx4090") == []


def test_python_names_them_too():
    machine = load_machine(load_machine("recnmp", {"cxl.gb_per_s": 5}), {"host.reaction_ns": 500})
    assert machine == load_machine(machine.model_dump()) and hash(machine)
    options = {"machine": machine, "engine": "model"}
    pooled = nearmem.compare_pooling(np.arange(12).reshape(4, 3), ranks=2, **options)
    trained = nearmem.train_embeddings("zipf:rows=1000", batch=16, steps=2, **options)
    fitted = nearmem.LinearClassifier(dpus=1, epochs=1, **options).fit(np.eye(8), [0, 1] * 4)
    for remarks in (pooled.remarks, trained.remarks, fitted.remarks_):
        assert remarks.count("cxl.gb_per_s has no effect, since cxl.enabled is off.") == 1


def test_a_block_is_exported_with_a_note_on_other_sections(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("nearmem.sims.fpga.export.export_files", lambda *_: {})
    settings = "--set=pcie.lanes=4", "--set=dma.tags=8", "--machine=fpga"
    notes = cli("export", "dma", "--out", tmp_path, *settings).err
    assert "pcie.lanes has no effect" in notes and "dma.tags" not in notes
