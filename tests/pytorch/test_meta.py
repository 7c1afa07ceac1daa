"""A model on the `meta` device gives the trace that it gives on the CPU, or a clear error."""

import copy
import math

import numpy as np
import pytest

import nearmem
from nearmem import InputError
from nearmem.host_driver.data.types import fingerprint
from tests import need_torch

torch = need_torch()
nn, functional, optim = torch.nn, torch.nn.functional, torch.optim

pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant checks")
IDS = torch.tensor([[1, 2, 3], [3, 4, 0]])


class Model(nn.Module):
    def __init__(self, sparse=False, tables=None):
        super().__init__()
        own = {"sparse": sparse, "device": tables}
        self.fields = nn.Embedding(60, 8, padding_idx=0, **own)
        self.places = nn.Embedding(3, 8, max_norm=1, **own)
        self.tags = nn.EmbeddingBag(40, 4, mode="mean", padding_idx=1, **own)
        self.seen = nn.EmbeddingBag(30, 4, mode="sum", include_last_offset=True, **own)
        self.bare = nn.Parameter(torch.randn(20, 2, device=tables))
        self.register_buffer("starts", torch.tensor([0, 20, 40], device="cpu"))
        self.bottom, self.history = nn.Linear(5, 4), nn.GRU(8, 8, batch_first=True)
        self.top = nn.Sequential(nn.BatchNorm1d(22), nn.Dropout(0.1), nn.Linear(22, 1))

    def forward(self, dense, ids, factors):
        fields = self.fields(ids + self.starts)
        fields = fields + self.places(torch.arange(3, device=fields.device))
        lengths = (ids > 3).sum(1).clamp(min=1)
        packed = nn.utils.rnn.pack_padded_sequence(fields, lengths, True, enforce_sorted=False)
        pooled = torch.zeros(len(ids), 8)
        pooled[:, :4] = self.tags(ids[:, 1:])
        pooled[:, 4:] += self.seen(ids.flatten(), torch.tensor([0, 0, 5, 7, 12]), factors)
        parts = [self.history(packed)[1][0], pooled, self.bare[ids[:, 0]], self.bottom(dense)]
        return self.top(torch.cat(parts, 1))[:, 0] + fields.masked_select(ids[..., None] > 9).sum()


def built_on_meta(sparse):
    with torch.device("meta"):
        return Model(sparse)


def moved_to_meta(sparse):
    model = Model(sparse)
    starts = model.starts
    model.to("meta").starts = starts
    return model


def trained(model, make_optimizer, features="cpu"):
    """The trace of a usual training loop and an evaluation, and the loop's losses."""
    random, losses = torch.Generator().manual_seed(0), []
    device = model.fields.weight.device
    optimizer = make_optimizer(model)
    batches = [
        (torch.rand(4, 5, device=features), torch.randint(20, (4, 3), generator=random))
        for _ in range(2)
    ]
    factors = torch.rand(12, generator=random)
    with nearmem.torch.record(model) as recording:
        for dense, ids in batches:
            optimizer.zero_grad()
            logits = model(dense, ids.to(device), factors.to(device))
            loss = functional.binary_cross_entropy_with_logits(logits, torch.ones(4))
            loss.backward()
            if not model.fields.sparse:
                nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            losses += [loss.item(), float(f"{loss:.3f}"), float(loss.detach().cpu().numpy())]
        with torch.inference_mode():
            model.eval()(*batches[0], factors)
    return recording.trace, losses


def every(kind, **options):
    return lambda model: kind(model.parameters(), 0.01, **options)


def sparse_adam(model):
    return optim.SparseAdam([model.fields.weight, model.seen.weight])


@pytest.mark.parametrize(
    ("make", "features"),
    [
        (built_on_meta, "cpu"),
        (moved_to_meta, "meta"),
        (lambda sparse: Model(sparse, "meta"), "cpu"),
    ],
    ids=["built", "moved", "only-tables"],
)
@pytest.mark.parametrize(
    ("sparse", "optimizer"),
    [
        (False, every(optim.AdamW)),
        (False, every(optim.SGD, momentum=0.9, foreach=True)),
        (True, every(optim.Adagrad)),
        (True, sparse_adam),
    ],
    ids=["adamw", "momentum", "sparse-adagrad", "sparse-adam"],
)
def test_a_training_loop_gives_the_trace_that_it_gives_on_the_cpu(
    make, features, sparse, optimizer
):
    expected, _ = trained(Model(sparse), optimizer)
    trace, losses = trained(make(sparse), optimizer, features)
    assert [each.name for each in trace.tables] == ["fields", "places", "tags", "seen", "bare"]
    assert fingerprint(trace) == fingerprint(expected)
    assert all(map(math.isnan, losses))


def test_real_layers_beside_meta_tables_are_left_as_they_were():
    model = Model(tables="meta")
    before = copy.deepcopy(model.bottom)
    trained(model, every(optim.AdamW))
    assert model.bottom.weight.equal(before.weight)


def test_a_table_of_a_petabyte_is_recorded_with_its_true_shape():
    table = nn.EmbeddingBag(2**40, 256, device="meta")
    optimizer = optim.Adam(table.parameters())
    with nearmem.torch.record(table) as recording:
        table(IDS + 2**39).sum().backward()
        optimizer.step()
    (bags,) = recording.trace.tables
    assert (bags.rows, bags.dim) == (2**40, 256)
    assert bags.indices.tolist() == (IDS + 2**39).flatten().tolist()


def test_per_sample_weights_without_values_are_recorded_as_ones():
    table = nn.EmbeddingBag(10, 4, mode="sum", device="meta")
    with nearmem.torch.record(table) as recording:
        table(IDS, per_sample_weights=table(IDS)[:, :3]).sum().backward()
    assert np.array_equal(recording.trace.tables[0].weights, np.ones(12))


def test_attention_takes_a_real_mask_under_autocast():
    table = nn.Embedding(10, 4, device="meta")
    layer = nn.TransformerEncoderLayer(4, 2, 4, batch_first=True, device="meta")
    with nearmem.torch.record(table), torch.autocast("cpu"):
        assert layer(table(IDS), src_key_padding_mask=IDS == 0).shape == (2, 3, 4)


def written_into(target, values):
    target[:] = values
    return target


def from_a_trained_layer(table):
    layer = nn.Linear(3, 4)
    (layer(IDS.float()) * table(IDS)).sum().backward()
    optim.SGD(layer.parameters(), 0.1).step()
    return layer(IDS.float()).argmax(1, keepdim=True)


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        (lambda table: torch.empty_like(table(IDS), dtype=int), "weight: its ids are on the meta"),
        (lambda table: table(IDS).argsort().cpu(), "its ids are on the meta"),
        (lambda table: IDS[table(IDS).argmax(0)], "its ids are on the meta"),
        (lambda table: IDS @ table(IDS).long().T[:3], "its ids are on the meta"),
        (lambda table: written_into(torch.ones(2, 4), table(IDS)).long(), "ids are on the meta"),
        (from_a_trained_layer, "its ids are on the meta"),
        (lambda table: written_into(IDS.clone(), table(IDS).argmax()), "real tensor of whole"),
        (lambda table: written_into(torch.ones(2, 4), table(IDS)).tolist(), r"tolist\(\) needs"),
        (lambda table: table(IDS).detach().numpy().argsort(), r"numpy\(\) needs"),
        (lambda table: IDS + table(IDS).argmax().item(), r"item\(\) needs"),
        (lambda table: IDS if table(IDS).sum() > 0 else IDS + 1, "`if`"),
        (lambda table: IDS[table(IDS).sum(1) > 0], "has no values"),
        (lambda table: IDS + 6, "index 10 is out of range"),
    ],
)
def test_ids_that_depend_on_missing_values_are_refused(ids, message):
    table = nn.EmbeddingBag(10, 4, device="meta")
    with pytest.raises(InputError, match=message), nearmem.torch.record(table):
        table(ids(table))


def test_offsets_without_values_are_refused():
    table, offsets = nn.EmbeddingBag(10, 4, device="meta"), torch.tensor([0], device="meta")
    with pytest.raises(InputError, match="its offsets are on"), nearmem.torch.record(table):
        table(IDS[0], offsets)


def test_a_buffer_that_has_lost_its_values_is_named():
    with pytest.raises(InputError, match=r"fields: its ids .* values of starts: assign them again"):
        trained(Model().to("meta"), every(optim.SGD))


def test_offload_points_to_record():
    with pytest.raises(InputError, match=r"fields is on the meta device.*nearmem\.torch\.record"):
        with nearmem.torch.offload(Model(tables="meta")):
            pass
