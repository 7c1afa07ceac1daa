"""Under a policy, the rest of the model costs time too."""

import json

import pytest

import nearmem
from tests import need_torch

torch = need_torch()
nn = torch.nn

IDS, DEVICES, STEPS = torch.arange(64).reshape(32, 2), 2, 2
MEASURED = {"device.measured_step_us": 10}


def trained(width, clip=None, settings=MEASURED, *, is_frozen=False, **options):
    torch.manual_seed(0)
    model = nn.Sequential(nn.EmbeddingBag(64, 8), nn.Linear(8, width, bias=False))
    model[1].requires_grad_(not is_frozen)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    options = {"policy": "frugal", "engine": "model", "devices": DEVICES, "ranks": 2} | options
    machine = nearmem.load_machine(None, settings)
    with nearmem.torch.offload(model, machine=machine, **options) as hardware:
        for ids in hardware.look_ahead([IDS] * STEPS, lambda ids: {"0": (ids,)}):
            model(ids).mean().backward()
            clip and nn.utils.clip_grad_norm_(model.parameters(), clip)
            optimizer.step()
            optimizer.zero_grad()
    return hardware


@pytest.mark.parametrize(
    ("options", "copies"),
    [({}, 4), ({"host_memory": "pool"}, 4), ({"policy": "bounce"}, 4), ({"policy": "p2p"}, 2)],
)
def test_the_gradients_of_the_trained_layers_are_exchanged(options, copies):
    frozen, run = (trained(2**15, is_frozen=each, **options).run for each in (True, False))
    hops = "to_host_bytes", "to_device_bytes", "peer_bytes"
    moved = sum(run.counters[hop] - frozen.counters[hop] for hop in hops)
    assert moved == STEPS * copies * 4 * 8 * 2**15
    assert run.time_s > 2 * frozen.time_s


@pytest.mark.parametrize("clip", [1e-6, 1e6])
def test_the_devices_agree_on_a_norm_even_if_it_clips_nothing(clip):
    plain, clipped = trained(1).run, trained(1, clip).run
    assert (
        clipped.counters["to_host_bytes"] - plain.counters["to_host_bytes"] == STEPS * DEVICES * 4
    )
    assert clipped.time_s > plain.time_s


@pytest.mark.parametrize("is_measured", [False, True])
def test_the_layers_compute_is_measured_or_said_to_be_a_roofline(tmp_path, is_measured):
    slow = {"device.fp32_tflops": 0.001, "device.step_overhead_us": 0}
    hardware = trained(1000, settings=slow | (MEASURED if is_measured else {}))
    roofline_s = 6 * 8 * 1000 * len(IDS) / DEVICES / 1e9
    step_s = hardware.run.breakdown_s["compute"] / STEPS
    assert step_s == pytest.approx(10e-6 if is_measured else roofline_s, rel=0.01)
    hardware.save(tmp_path / "out")
    remarks = json.loads((tmp_path / "out/result.json").read_text())["remarks"]
    assert any("each dense parameter once" in each for each in remarks) != is_measured
