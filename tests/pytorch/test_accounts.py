"""What an offloaded model is charged for, what the result says of it, and what is verified."""

import copy
import io
import json
from contextlib import suppress

import numpy as np
import pytest

import nearmem
from nearmem import InputError, MismatchError
from nearmem.host_driver.pooling.tables import PlacedTables
from tests import need_torch
from tests.sizes import in_full

torch = need_torch()
nn, functional, optim = torch.nn, torch.nn.functional, torch.optim

ROWS, IDS = 1000, torch.tensor([[1, 2, 3], [3, 4, 5]])
SMALL = {"ranks": 2, "engine": "model"}
memories = pytest.mark.parametrize("memory", ["pool", "cpu"])
pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant checks")


def bag(**options):
    torch.manual_seed(0)
    return nn.EmbeddingBag(ROWS, 16, mode="sum", **options)


def one_step(table, make=optim.SGD, loss=None, between=None, after=None, **options):
    with nearmem.torch.offload(table, **SMALL | options) as hardware:
        optimizer = make(table.parameters(), 0.1)
        (table(IDS).square().sum() + (loss(table.weight) if loss else 0)).backward()
        between and between(table.weight)
        optimizer.step()
        after and after(table.weight)
    return hardware.run


def roles(run):
    return {row["table"]: row for row in run.tables["Who did what"]}


def decayed(parameters, lr):
    return optim.SGD(parameters, lr, weight_decay=0.1)


class Shrinking(optim.SGD):
    def step(self):
        super().step()
        self.param_groups[0]["params"][0].data.mul_(0.5)


def tied(weight):
    return (weight @ torch.ones(16)).logsumexp(0)


@torch.no_grad()
def clamp(weight):
    weight.clamp_(-100, 100)


def halve_ten(weight):
    weight.data[10:20] *= 0.5


@memories
@pytest.mark.parametrize(
    ("sparse", "how", "read", "written", "who", "why", "advice"),
    [
        (False, {}, 0, 0, "the units", "plain SGD", None),
        (True, {}, 0, 0, "the units", "plain SGD", None),
        (False, {"make": optim.Adam}, 0, 5, "the host", "Adam", "In place of dense Adam, use a"),
        (True, {"make": optim.SparseAdam}, 0, 5, "the host", "SparseAdam", "rowwise-adagrad"),
        (False, {"make": decayed}, 0, ROWS, "the host", "weight_decay", "without weight_decay"),
        (False, {"make": Shrinking}, 0, ROWS, "the host", "Shrinking does more", None),
        (False, {"loss": tied}, ROWS, ROWS, "the host", "tied output layer", "untie it"),
        (False, {"loss": torch.norm}, ROWS, ROWS, "the host", "a penalty", "penalise only"),
        (False, {"after": halve_ten}, 0, 10, "the units and the host", "norm constraint", None),
        (False, {"after": clamp}, ROWS, 0, "the units", "reads the weight itself", None),
        (False, {"after": lambda weight: str(weight[7])}, 1, 0, "the units", "plain SGD", None),
        (False, {"between": torch.norm}, ROWS, 0, "the units", "reads the weight itself", None),
    ],
)
def test_the_host_is_charged_for_the_rows_that_it_touches(
    memory, sparse, how, read, written, who, why, advice
):
    run = one_step(bag(sparse=sparse), host_memory=memory, **how)
    counters, row = run.counters, roles(run)["weight"]
    assert (counters["host_read_rows"], counters["host_written_rows"]) == (read, written)
    assert (counters["steps"], counters["lookups"]) == (1, 6)
    assert run.link_bytes >= 64 * max(read, written)
    assert run.time_s >= run.metrics["bound_s"]
    if memory == "cpu":
        assert (row["looked_up_by"], row["updated_by"]) == ("the host", "the host")
    else:
        assert row["updated_by"] == who
        assert why in row["why"]
        assert advice in row["advice"] if advice else row["advice"] is None


@memories
def test_the_optimizers_state_is_charged_with_its_rows(memory):
    def adam(parameters, lr):
        return optim.Adam(parameters, lr, weight_decay=0.1)

    plain, with_state = (
        one_step(bag(), make, host_memory=memory, ranks=1) for make in (decayed, adam)
    )
    assert with_state.link_bytes == pytest.approx(3 * plain.link_bytes, rel=0.02)
    assert with_state.breakdown_s["update"] > 2 * plain.breakdown_s["update"]


def test_max_norm_is_the_hosts_work():
    run = one_step(bag(max_norm=1.0))
    assert (run.counters["host_read_rows"], run.counters["host_written_rows"]) == (5, 5)
    assert "max_norm" in roles(run)["weight"]["why"]


def test_the_units_get_a_gradient_for_each_bag_unless_the_loop_changes_single_rows():
    def clip_value(weight):
        nn.utils.clip_grad_value_(weight, 0.5)

    def clip_norm(weight):
        nn.utils.clip_grad_norm_(weight, 0.5)

    plain, scaled, by_row = (
        one_step(bag(), between=each, ranks=1) for each in (None, clip_norm, clip_value)
    )
    assert plain.link_bytes == scaled.link_bytes == by_row.link_bytes - (5 - 2) * 64
    assert plain.time_s < scaled.time_s
    assert {roles(run)["weight"]["updated_by"] for run in (plain, scaled, by_row)} == {"the units"}


@pytest.mark.parametrize("sparse", [False, True])
def test_a_write_that_pytorch_cannot_see_reaches_the_hardware(sparse):
    table = bag(sparse=sparse)
    alias = table.weight.detach().numpy()
    with nearmem.torch.offload(table, ranks=2) as hardware:
        for _ in range(3):
            table(IDS)
            alias[[2, 900]] += 1
    # Row 2 is written before two look-ups, and both rows as the block ends.
    assert (hardware.run.counters["host_written_rows"], hardware.run.verified) == (4, True)


def test_a_named_rule_steps_from_rows_that_were_written_since_the_look_up():
    with nearmem.torch.offload(table := bag(), "sgd", 0.5, ranks=2) as hardware:
        table(IDS).sum().backward()
        table.weight.data[1] = 7
        hardware.step()
    assert table.weight[1].tolist() == [6.5] * 16


@pytest.mark.parametrize("engine", ["rtl", "model"])
def test_the_hosts_writes_empty_the_units_caches(engine):
    def reads_j(written_row):
        with nearmem.torch.offload(table := bag(), ranks=1, engine=engine) as hardware:
            for _ in range(2):
                table(IDS)
                table.weight.data[written_row] += 1
        return hardware.run.energy_parts_j["pool_hop"]

    assert reads_j(900) == pytest.approx(2 * reads_j(slice(0)))


def test_tables_that_are_bare_or_left_out_are_named(caplog):
    model = nn.ModuleDict({"plain": nn.Embedding(9, 4), "wide": nn.Embedding(9, 4).double()})
    model["normed"] = nn.utils.parametrizations.orthogonal(nn.Embedding(9, 4))
    model.bare, model.mixer = nn.Parameter(torch.ones(9, 4)), nn.Parameter(torch.ones(4, 4))
    with nearmem.torch.offload(model, **SMALL) as hardware:
        model["plain"](IDS).sum(1) @ model.mixer
        model.bare[IDS], model.bare[-IDS[0], :], model.bare.index_select(0, IDS[0])
        functional.embedding_bag(IDS, model.bare)
    found = roles(hardware.run)
    assert hardware.run.counters["lookups"] == 6 + 6 + 3 + 3 + 6
    assert {name: row["looked_up_by"] for name, row in found.items() if "." not in name} == {
        **dict.fromkeys(["plain", "bare"], "the units"),
        **dict.fromkeys(["wide", "normed", "mixer"], "left out"),
    }
    assert "EmbeddingBag in place of Embedding" in found["plain"]["advice"]
    assert "wide is left out of the time, since it is torch.float64" in caplog.text
    with nearmem.torch.record(model, ["plain", "bare"]) as recording:
        model.bare[IDS]
    assert [each.name for each in recording.trace.tables] == ["bare"]


def test_a_named_rule_trains_a_bare_table_only_if_asked():
    model = nn.ModuleDict({"plain": nn.Embedding(9, 4)})
    model.bare = nn.Parameter(torch.ones(9, 4))
    for tables, who, value in (None, "left out", 1), (["bare"], "the units", 0.5):
        with nearmem.torch.offload(model, "sgd", 0.5, tables=tables, **SMALL) as hardware:
            model.zero_grad()
            model.bare[torch.tensor([1])].sum().backward()
            hardware.step()
        assert (roles(hardware.run)["bare"]["updated_by"], model.bare[1, 0]) == (who, value)


def test_a_step_that_trains_nothing_is_pointed_out(caplog):
    table = bag()
    with nearmem.torch.offload(table, **SMALL) as hardware:
        table(IDS).sum().backward()
        hardware.step()
        table.zero_grad()
    assert torch.equal(table.weight, bag().weight)
    assert roles(hardware.run)["weight"]["updated_by"] == "nobody"
    assert "weight was not trained" in caplog.text


def test_a_policy_counts_the_samples_of_tables_that_no_optimizer_holds():
    with nearmem.torch.offload(table := bag(), policy="frugal", engine="model") as hardware:
        for ids in hardware.look_ahead([IDS] * 3, lambda ids: {"": (ids,)}):
            table(ids).sum().backward()
    assert torch.equal(table.weight, bag().weight)
    assert hardware.run.metrics["samples_per_s"] == pytest.approx(6 / hardware.run.time_s)


def test_look_ups_that_cannot_be_seen_are_pointed_out(caplog):
    with nearmem.torch.offload(table := bag(), **SMALL) as hardware:
        table.weight.grad = torch.ones(ROWS, 16)
        optim.SGD(table.parameters(), 0.1).step()
    assert hardware.run.counters["host_written_rows"] == ROWS
    assert "weight: It got a gradient from no look-up that could be seen" in caplog.text


def test_steps_that_are_taken_by_hand_are_counted():
    table = bag()
    with nearmem.torch.offload(table, **SMALL) as hardware:
        for _ in range(3):
            table(IDS).sum().backward()
            table.weight.data -= table.weight.grad
            table.zero_grad()
    assert (hardware.run.counters["steps"], hardware.run.counters["host_written_rows"]) == (3, 15)


def test_training_and_evaluation_are_given_apart(tmp_path):
    def run(evaluations):
        table = bag()
        optimizer = optim.SGD(table.parameters(), 0.1)
        uncached = {"pool.cache_kib": 0}  # or else one pass would speed the next up
        with nearmem.torch.offload(table, **SMALL, machine=uncached) as hardware:
            for _ in range(3):
                table(IDS).sum().backward()
                optimizer.step()
                optimizer.zero_grad()
                with torch.no_grad():
                    [table(IDS) for _ in range(evaluations)]
        return hardware

    plain, evaluated = run(0).run, (hardware := run(10)).run
    assert plain.metrics["evaluation_s"] == 0
    for key in ("training_s", "step_s", "samples_per_s"):
        assert evaluated.metrics[key] == pytest.approx(plain.metrics[key])
    assert evaluated.metrics["evaluation_s"] == pytest.approx(10 * plain.breakdown_s["lookup"])
    assert evaluated.time_s == pytest.approx(plain.time_s + evaluated.metrics["evaluation_s"])
    hardware.save(tmp_path / "out")
    verdict = json.loads((tmp_path / "out/result.json").read_text())["verdict"]
    assert verdict.startswith("Training takes") and "for 3 steps, and evaluation takes" in verdict


class Towers(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = bag(), bag()

    def forward(self):
        return [self.first(IDS) for _ in range(2)], self.second(IDS)

    def score(self):
        self.first(IDS)
        self.second(IDS)
        self.first(IDS)


@pytest.mark.parametrize("has_grad", [False, True])
@pytest.mark.parametrize("method", ["__call__", "forward", "score"])
def test_the_model_waits_once_for_each_forward_pass(method, has_grad):
    model = Towers()
    with nearmem.torch.offload(model, **SMALL) as hardware, torch.set_grad_enabled(has_grad):
        for _ in range(20):
            getattr(model, method)()
    waits = [span.name for span in hardware.run.timeline.spans if span.track == "host/driver"]
    assert waits == ["lookup" if has_grad else "evaluation"] * 20


@pytest.mark.parametrize(
    ("machine", "engine", "batch", "train"),
    [
        (None, "rtl", 128, False),
        in_full("server", "model", 512, False),
        ("server", "model", 32, False),
        ("server", "model", 128, True),
    ],
)
def test_offloading_and_recording_give_the_same_gain(machine, engine, batch, train, tmp_path):
    torch.manual_seed(0)
    tables = nn.ModuleList(nn.EmbeddingBag(50_000, 32, mode="sum", sparse=True) for _ in range(8))
    batches = torch.randint(50_000, (3, 8, batch, 20))
    # A trace's updates are known beforehand, so only they can be sorted during the look-up.
    free = {"host.sort_ns": 0, "host.pack_ns": 0} if train else {}
    options = {"machine": nearmem.load_machine(machine, free), "engine": engine}

    def serve(block):
        optimizer = optim.SGD(tables.parameters())
        with block as given, torch.set_grad_enabled(train):
            for batch in batches:
                loss = sum(table(ids).sum() for table, ids in zip(tables, batch, strict=True))
                if train:
                    loss.backward()
                    optimizer.step()
                    optimizer.zero_grad()
        return given

    host, near = (
        serve(nearmem.torch.offload(tables, host_memory=memory, **options)).run.time_s
        for memory in ("cpu", "pool")
    )
    serve(nearmem.torch.record(tables)).save(tmp_path / "trace.npz")
    options |= {"train": train, "placement": "units"}
    recorded = nearmem.compare_pooling(tmp_path / "trace.npz", **options)
    assert recorded.config["batch"] == batch
    assert host / near == pytest.approx(recorded["near-memory"].metrics["speedup"], rel=0.1)


def test_placing_the_tables_again_keeps_the_account():
    table = bag()
    with nearmem.torch.offload(table, ranks=2) as hardware:
        table(IDS)
        before = hardware.run
        table(torch.arange(ROWS).reshape(100, 10))
    run, spans = hardware.run, hardware.run.timeline.spans
    assert run.counters["lookups"] == 6 + ROWS
    assert run.link_bytes > before.link_bytes + 100 * 64 and run.rtl_cycles > before.rtl_cycles
    first, second = (span for span in spans if span.track == "host/driver")
    assert first.end_ps <= second.start_ps
    assert run.time_s == pytest.approx(before.time_s + (second.end_ps - second.start_ps) * 1e-12)


@pytest.mark.parametrize(
    ("options", "verified"),
    [
        ({"engine": "rtl"}, True),
        ({"engine": "rtl", "verify": False}, None),
        ({"engine": "rtl", "host_memory": "cpu"}, None),
        ({}, None),
    ],
)
def test_only_rtl_that_was_compared_is_verified(options, verified):
    run = one_step(bag(), **options)
    assert (run.verified, run.digest) == (verified, one_step(bag()).digest)


def test_a_model_that_looks_nothing_up_is_not_verified():
    with nearmem.torch.offload(table := bag(), ranks=2) as hardware:
        assert (hardware.run.time_s, hardware.run.verified) == (0, None)
        table.weight.sum().backward()
        optim.SGD(table.parameters(), 0.1).step()
    assert hardware.run.time_s > 0 and hardware.run.verified is None


@pytest.mark.parametrize(("method", "what"), [("look_up", "a look-up"), ("update", "an update")])
def test_a_wrong_bit_is_an_error_that_a_loop_cannot_swallow(monkeypatch, method, what):
    right = getattr(PlacedTables, method)

    def wrong(tables, table, bags, *rest):
        factors = np.full(len(bags.indices), 1 + 2**-22, np.float32)
        return right(
            tables, table, type(bags)(bags.rows, bags.indices, bags.offsets, factors), *rest
        )

    monkeypatch.setattr(PlacedTables, method, wrong)
    with pytest.raises(MismatchError, match=f"{what}: .* of weight differ"):
        with nearmem.torch.offload(table := bag(), ranks=2) as hardware, suppress(MismatchError):
            table(IDS).square().sum().backward()
            optim.SGD(table.parameters(), 0.1).step()
    with pytest.raises(InputError, match="there is no result"):
        _ = hardware.run


def test_the_hardwares_sums_are_compared_with_what_the_model_got(monkeypatch):
    right = torch.embedding_bag
    monkeypatch.setattr(torch, "embedding_bag", lambda *args: (right(*args)[0] * 1.001, 0, 0, 0))
    with pytest.raises(MismatchError, match="the model got other rows"):
        with nearmem.torch.offload(table := bag(), ranks=2):
            table(IDS)


def test_a_result_without_a_row_for_each_bag_is_refused(monkeypatch):
    monkeypatch.setattr(torch, "embedding_bag", lambda *args: (torch.zeros(1, 16), 0, 0, 0))
    with pytest.raises(InputError, match="weight: PyTorch gave 1 rows for 2 bags"):
        with nearmem.torch.offload(table := bag(include_last_offset=True), **SMALL):
            table(IDS)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_indices_past_the_last_offset_mean_what_pytorch_makes_of_them(mode):
    alone = nn.EmbeddingBag(6, 4, mode=mode, include_last_offset=True)
    table, arguments = copy.deepcopy(alone), (torch.arange(6), torch.tensor([0, 2, 4]))
    with nearmem.torch.offload(table, ranks=2) as hardware, torch.no_grad():
        assert torch.equal(table(*arguments), alone(*arguments))
    assert (hardware.run.counters["lookups"], hardware.run.verified) == (4, True)


def test_a_copy_is_an_ordinary_model():
    with nearmem.torch.offload(table := bag(), **SMALL) as hardware:
        table(IDS).sum().backward()
        torch.save(table, file := io.BytesIO())
        copies = copy.deepcopy(table), torch.load(io.BytesIO(file.getvalue()), weights_only=False)
        for each in *copies, nn.EmbeddingBag.from_pretrained(table.weight, freeze=False):
            assert type(each.weight) is nn.Parameter
            each(IDS).sum().backward()
        assert repr(table.weight) == repr(bag().weight)
    assert hardware.run.counters["lookups"] == 6
    assert one_step(copies[0]).counters["lookups"] == 6


def test_a_model_that_was_compiled_before_the_block_is_seen():
    compiled = torch.compile(nn.Sequential(bag()), backend="aot_eager")
    expected = compiled(IDS)
    with nearmem.torch.offload(compiled, ranks=2) as hardware:
        assert torch.equal(compiled(IDS), expected)
    assert (hardware.run.counters["lookups"], hardware.run.verified) == (6, True)


def test_a_checkpoint_of_the_optimizer_goes_on_outside_the_block():
    def train(table, optimizer):
        for _ in range(2):
            optimizer.zero_grad()
            table(IDS).square().sum().backward()
            optimizer.step()

    train(alone := bag(), optimizer := optim.Adam(alone.parameters()))
    train(alone, optimizer)
    with nearmem.torch.offload(table := bag(), ranks=2):
        train(table, optimizer := optim.Adam(table.parameters()))
        saved = copy.deepcopy(optimizer.state_dict())
    (optimizer := optim.Adam(table.parameters())).load_state_dict(saved)
    train(table, optimizer)
    assert torch.equal(table.weight, alone.weight)


def test_a_key_that_was_set_in_vain_is_named(tmp_path):
    machine = {"pcie.lanes": 4, "pool.clock_mhz": 100}
    with nearmem.torch.offload(table := bag(), ranks=1, machine=machine) as hardware:
        table(IDS)
    hardware.save(tmp_path / "out")
    remarks = json.loads((tmp_path / "out/result.json").read_text())["remarks"]
    assert "pcie.lanes has no effect, since this job has no PCIe links." in remarks
    assert "pool.clock_mhz" not in str(remarks)
