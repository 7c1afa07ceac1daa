"""The interface of `nearmem.torch`: named rules, policies, recording, and what is refused."""

import copy
import json
import runpy

import numpy as np
import pytest

import nearmem
from nearmem import InputError
from nearmem.host_driver.data import read_trace
from tests import ROOT, need_torch

torch = need_torch()
nn = torch.nn

ADAM = str(ROOT / "examples/sparse_adam.py")
PATHS = {
    "units": {},
    "frugal": {"policy": "frugal", "devices": 3},
    "prefetch+pool": {"policy": "prefetch", "devices": 2, "host_memory": "pool", "ranks": 2},
    "pooled-bounce": {"policy": "pooled-bounce", "devices": 2},
    "cpu": {"host_memory": "cpu"},
}
paths = pytest.mark.parametrize("path", PATHS.values(), ids=PATHS)


class Scaled(nn.Embedding):
    def forward(self, ids):
        return super().forward(ids) * 2


class Model(nn.Module):
    """Tables of several widths: used twice, padded, weighted, averaged and frozen."""

    def __init__(self, sparse=False):
        super().__init__()
        torch.manual_seed(0)
        self.words = Scaled(50, 8, padding_idx=3, sparse=sparse)
        self.tags = nn.EmbeddingBag(40, 20, mode="mean", padding_idx=0, sparse=sparse)
        self.seen = nn.EmbeddingBag(300, 8, mode="sum", sparse=sparse)
        self.fixed = nn.EmbeddingBag.from_pretrained(torch.randn(30, 4), mode="max")
        self.out = nn.Sequential(nn.Dropout(0.1), nn.Linear(48, 1))

    def forward(self, b):
        words = self.words(b["words"])
        words += 1
        parts = [words.sum(1), self.words(b["word"]), self.tags(*b["tags"]), self.seen(*b["seen"])]
        return (
            self.out(torch.tanh(0.2 * torch.cat([*parts, self.fixed(b["fixed"])], 1)))
            .square()
            .sum()
        )


def inputs(b):
    words = [(b["words"],), (b["word"],)]
    return {"words": words, "tags": b["tags"], "seen": b["seen"], "fixed": (b["fixed"],)}


def batches(count, size=7):
    random = torch.Generator().manual_seed(1)

    def draw(high, *shape):
        return torch.randint(high, shape, generator=random)

    return [
        {
            "words": draw(50, size, 3),
            "word": draw(50, size),
            "tags": (
                draw(40, 15),
                torch.cat([torch.zeros(1).long(), draw(16, size - 1).sort()[0]]),
            ),
            "seen": (draw(300, size, 5), None, torch.rand(size, 5, generator=random)),
            "fixed": draw(30, size, 2),
        }
        for _ in range(count)
    ]


def tables_of(model):
    return [model.words.weight, model.tags.weight, model.seen.weight]


def rowwise_adagrad(weights, lr):
    sums = [torch.zeros(len(each), 1) for each in weights]

    @torch.no_grad()
    def step():
        for weight, own in zip(weights, sums, strict=True):
            own += weight.grad.square().mean(1, keepdim=True)
            weight -= lr / (own.sqrt() + 1e-8) * weight.grad

    return step


RULES = {
    "sgd": lambda weights, lr: torch.optim.SGD(weights, lr).step,
    "adagrad": lambda weights, lr: torch.optim.Adagrad(weights, lr).step,
    "rowwise-adagrad": rowwise_adagrad,
    ADAM: lambda weights, lr: torch.optim.SparseAdam(weights, lr).step,
}


def steps(model, loader, step_tables):
    dense = torch.optim.SGD(model.out.parameters(), 0.05)
    for batch in loader:
        model(batch).backward()
        step_tables()
        dense.step()
        model.zero_grad()


def alone(rule, count):
    model = Model(sparse=rule == ADAM)
    steps(model, batches(count), RULES[rule](tables_of(model), 0.05))
    return model


def offloaded(rule, loader, path, model=None, state=None, **options):
    model = model or Model()
    with nearmem.torch.offload(model, rule, 0.05, **path | options) as hardware:
        if state:
            hardware.load_state_dict(state)
        steps(
            model,
            hardware.look_ahead(loader, inputs) if "policy" in path else loader,
            hardware.step,
        )
    return model, hardware


def verified(path):
    return None if path is PATHS["cpu"] else True


def assert_close(model, expected, tolerance=1e-4):
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), atol=tolerance, rtol=0)


@pytest.mark.parametrize("path", [PATHS["units"], PATHS["frugal"]], ids=["units", "frugal"])
@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule[-15:])
@pytest.mark.parametrize("count", [10, pytest.param(100, marks=pytest.mark.full)])
def test_many_steps_agree_with_pytorch(rule, path, count):
    model, _ = offloaded(rule, batches(count), path, engine="model")
    assert_close(model, alone(rule, count))
    assert (model.seen.weight - Model().seen.weight).abs().max() > 1e-3


@paths
@pytest.mark.parametrize("rule", ["rowwise-adagrad", "adagrad"])
def test_rtl_is_verified_and_the_model_engine_has_its_digest(rule, path):
    model, hardware = offloaded(rule, batches(5), path)
    run, modelled = hardware.run, offloaded(rule, batches(5), path, engine="model")[1].run
    assert_close(model, alone(rule, 5))
    assert (run.verified, run.digest, run.counters["steps"]) == (verified(path), modelled.digest, 5)
    assert run.time_s >= run.metrics["bound_s"] > 0 < run.energy_j
    assert sum(run.breakdown_s.values()) == pytest.approx(run.time_s)
    assert all(type(each) is nn.Parameter for each in model.parameters())


@paths
def test_training_goes_on_from_a_state_dict(path, tmp_path):
    loader, options = batches(8), {"engine": "model"}
    unbroken, _ = offloaded(ADAM, loader, path, **options)
    model, hardware = offloaded(ADAM, loader[:4], path, **options)
    torch.save(hardware.state_dict(), tmp_path / "state")
    offloaded(ADAM, loader[4:], path, model, torch.load(tmp_path / "state"), **options)
    assert_close(model, unbroken, 1e-5)


@paths
def test_evaluation_and_saving_inside_the_block_see_the_trained_rows(path):
    model, (first, second) = Model(), np.split(np.array(batches(6)), 2)
    with nearmem.torch.offload(model, "adagrad", 0.05, **path) as hardware:
        steps(model, hardware.look_ahead(first, inputs), hardware.step)
        state = torch.get_rng_state()
        with torch.no_grad():
            loss = model.eval()(second[0])
        assert all(weight.grad is None for weight in tables_of(model))
        saved = copy.deepcopy(model.train().state_dict())
        steps(model, hardware.look_ahead(second, inputs), hardware.step)
    assert hardware.run.verified is verified(path)
    expected = alone("adagrad", 3)
    assert torch.equal(state, torch.get_rng_state())
    torch.testing.assert_close(saved, expected.state_dict())
    torch.testing.assert_close(loss, expected.eval()(second[0]))
    assert_close(model, alone("adagrad", 6))


@paths
def test_an_exception_leaves_the_trained_weights(path):
    model = Model()
    with pytest.raises(KeyError), nearmem.torch.offload(model, "sgd", 0.05, **path) as hardware:
        ahead = hardware.look_ahead(batches(9), inputs)
        steps(
            model, (batch if n < 3 else {}["stop"] for n, batch in enumerate(ahead)), hardware.step
        )
    assert_close(model, alone("sgd", 3))


@paths
def test_a_loop_may_be_left_early_and_another_begun(path):
    model, loader = Model(), batches(6)
    with nearmem.torch.offload(model, ADAM, 0.05, **path) as hardware:
        for first in (0, 3):
            ahead = hardware.look_ahead(loader[first:], inputs)
            steps(model, (batch for _, batch in zip(range(3), ahead, strict=False)), hardware.step)
    assert hardware.run.verified is verified(path)
    assert_close(model, alone(ADAM, 6))


def test_only_the_named_tables_are_offloaded(tmp_path):
    model = Model()
    with nearmem.torch.offload(model, "sgd", tables=["seen"], engine="model") as hardware:
        model(batches(1)[0]).backward()
        hardware.step()
    assert [weight.grad is None for weight in tables_of(model)] == [False, False, True]
    hardware.save(tmp_path / "out")
    names = {path.name for path in (tmp_path / "out").iterdir()}
    assert names == {"result.json", "report.html", "timeline.json", "near-memory.npz"}
    assert json.loads((tmp_path / "out/result.json").read_text())["config"]["tables"] == {
        "seen": [300, 8]
    }


FRUGAL, SGD = {"policy": "frugal"}, {"optimizer": "sgd"}
IDS, OWN = torch.tensor([[1, 2]]), torch.optim.SGD([torch.zeros(1)])


def use(table, hardware=None):
    return table(IDS)


def announce(table, hardware):
    return next(hardware.look_ahead([IDS], lambda ids: {"t": (ids,)}))


def stepping(kind, **options):
    def step(table, hardware):
        table(announce(table, hardware)).sum().backward()
        kind(table.parameters(), 0.1, **options).step()

    return step


def step_with_a_hook(table, hardware):
    table(announce(table, hardware)).sum().backward()
    optimizer = torch.optim.SGD(table.parameters(), 0.1)
    optimizer.register_step_post_hook(lambda *_: table.weight.data.mul_(0.5))
    optimizer.step()


def fit_without_a_step(table, hardware):
    use(table).sum().backward()
    torch.optim.SGD(table.parameters(), 0.1).step()
    table.zero_grad()


def step_too_late(table, hardware):
    fit_without_a_step(table, hardware)
    hardware.step()


def unscale_by_hand(table, hardware):
    scaler = torch.amp.GradScaler("cpu")
    scaler.scale(use(table).sum()).backward()
    table.weight.grad /= scaler.get_scale()
    hardware.step()


def replace_the_weight(table, hardware):
    table.weight = nn.Parameter(table.weight.detach().clone())
    hardware.step()


def grown(table):
    table.weight.data = torch.zeros(5, 2)
    return table


def schedule(table, hardware):
    hardware.lr = 0.1
    hardware.step()


@pytest.mark.parametrize(
    ("table", "action", "options", "message"),
    [
        (nn.EmbeddingBag(4, 2, mode="max"), announce, FRUGAL, "t: .* training through mode 'max'"),
        (nn.Embedding(4, 2, max_norm=1), None, FRUGAL, "t: a policy cannot carry max_norm"),
        (nn.Embedding(4, 2), stepping(torch.optim.Adam), FRUGAL, "t: a policy cannot carry Adam"),
        (nn.Embedding(4, 2), stepping(torch.optim.SGD, momentum=0.9), FRUGAL, "SGD with momentum"),
        (nn.Embedding(4, 2), stepping(torch.optim.Adagrad, eps=1), FRUGAL, "Adagrad with an eps"),
        (nn.Embedding(4, 2), step_with_a_hook, FRUGAL, "t: .* a step of SGD that a hook"),
        (nn.Embedding(4, 2).double(), None, {}, "float64"),
        (nn.Embedding(2, 2), use, {}, "t: index 2 is out of range"),
        (nn.Embedding(4, 2), lambda t, _: use(t).sum().backward(), SGD, "no hardware.step"),
        (nn.Embedding(4, 2), fit_without_a_step, SGD, "t got gradients that no hardware.step"),
        (nn.Embedding(4, 2), step_too_late, SGD, r"call hardware.step\(\) before zero_grad"),
        (nn.Embedding(4, 2), unscale_by_hand, SGD, "t: .* GradScaler's factor"),
        (nn.Embedding(4, 2), replace_the_weight, SGD, "t got a new Parameter"),
        (nn.Embedding(4, 2), lambda t, _: (use(t), use(t.double())), {}, "t was converted"),
        (nn.Embedding(4, 2), lambda t, _: (use(t), use(grown(t))), {}, r"t was resized .* \[5, 2"),
        (nn.Embedding(4, 2), lambda _, hardware: hardware.state_dict(), {}, "a named rule"),
        (nn.Embedding(4, 2), schedule, {}, "hardware.lr belongs to a named rule"),
        (nn.Embedding(4, 2), None, {"optimizer": OWN}, r"use offload\(model\)"),
        (nn.Embedding(4, 2), use, {"policy": "frugal"}, "loop over hardware.look_ahead"),
        (nn.Embedding(4, 2), None, {"tables": ["u"]}, "unknown table 'u'"),
        (nn.Embedding(4, 2), None, {"devices": 2}, "needs a policy"),
        (nn.Embedding(4, 2), None, {"lr": "high"}, "lr = 'high'"),
        (nn.Linear(4, 2), None, {}, "there is no table"),
    ],
)
def test_what_is_unsupported_is_refused_by_name(table, action, options, message):
    with pytest.raises(InputError, match=message):
        with nearmem.torch.offload(
            nn.ModuleDict({"t": table}), engine="model", **options
        ) as hardware:
            action(table, hardware)
    assert type(table.weight) is nn.Parameter


@pytest.mark.parametrize(
    ("announced", "message"),
    [
        (lambda b: inputs(b) | {"fixed": (b["fixed"].flip(0),)}, "fixed .* other arguments"),
        (lambda b: inputs(b) | {"words": (b["words"],)}, "words was looked up more often"),
        (lambda b: {"wrods": ()}, "did you mean 'words'"),
    ],
)
def test_a_look_up_that_was_not_announced_is_an_error(announced, message):
    model = Model()
    with pytest.raises(InputError, match=message):
        with nearmem.torch.offload(model, "sgd", policy="frugal", engine="model") as hardware:
            steps(model, hardware.look_ahead(batches(2), announced), hardware.step)


def test_saving_twice_asks_for_another_folder_and_names_no_flag(tmp_path):
    with nearmem.torch.offload(Model(), engine="model") as hardware:
        hardware.save(tmp_path)
    with pytest.raises(InputError, match=r"already holds result\.json; choose another folder$"):
        hardware.save(tmp_path)


def test_a_recorded_trace_has_names_and_widths_for_pool_and_embed(cli, tmp_path):
    model, loader, path = Model(), batches(3), tmp_path / "trace.npz"
    with nearmem.torch.record(model) as trace:
        steps(model, loader, torch.optim.SGD(tables_of(model), 0.05).step)
    trace.save(path)
    assert_close(model, alone("sgd", 3), 0)
    tables = read_trace(path).tables
    assert [(each.name, each.dim) for each in tables] == [
        ("words", 8),
        ("tags", 20),
        ("seen", 8),
        ("fixed", 4),
    ]
    assert tables[2].indices.tolist() == [n for b in loader for n in b["seen"][0].ravel().tolist()]
    assert cli("pool", path, "--ranks", 2, "--json").json["runs"][1]["verified"]
    result = nearmem.train_embeddings(
        path, "lookup", "frugal,bounce", host_memory="plain,pool", optimizer="adagrad"
    )
    assert result["frugal"].digest == result["bounce"].digest
    assert [run.arrays["tags"].shape[1] + run.arrays["fixed_state"].shape[1] for run in result] == [
        24
    ] * 3


@pytest.mark.parametrize("name", ["dlrm", "two_tower"])
@pytest.mark.parametrize("is_whole", [False, pytest.param(True, marks=pytest.mark.full)])
def test_the_examples_reach_pytorchs_quality(data, name, is_whole):
    """The short run takes one epoch, in batches that are four times as large."""
    example = runpy.run_path(ROOT / f"examples/pytorch/{name}.py")
    run, load = example["run"], example["load"]
    if not is_whole:
        run.__globals__.update(EPOCHS=1, BATCH=4 * run.__globals__["BATCH"])
    if name == "dlrm":
        sets = load(*(data / f"criteo/{n}.csv" for n in ("train", "dev", "test")))
    else:
        sets = load(data / "movielens/ratings.csv")
    least_auc = 0.7 if is_whole else 0.6
    assert least_auc < run(*sets, "model")[0] == pytest.approx(run(*sets)[0], abs=1e-4)
