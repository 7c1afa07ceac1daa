"""`nearmem.embedding_bag` on the RTL, against PyTorch's rules. PyTorch itself is optional."""

import copy
import hashlib
import inspect
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import strategies as st

import nearmem
from nearmem import InputError, embedding_bag
from tests.sizes import given_some

ROWS = np.arange(1, 6, dtype=np.float32)[:, None]


def column(*values):
    return np.array(values, np.float32)[:, None]


def pooled(*arguments, **options):
    out = embedding_bag(*arguments, **options)
    assert out.run.verified
    return out.values.ravel().tolist()


def hard_case(dim, mode, weighted, padded):
    """Bags of up to 30 rows with subnormals and infinities, the same in every NumPy."""
    words = np.random.PCG64(dim).random_raw(40 * dim + 200)
    values = (words.view(np.int64) / 2.0**62).astype(np.float32)
    weight = values[200:].reshape(40, dim).copy()
    weight[:8] *= np.float32(1e-39)
    weight[9, 0] = np.inf
    indices = (words[:70] % 40).astype(np.int64)
    indices[:5] = range(5)
    return {
        "input": indices,
        "weight": weight,
        "offsets": np.array([0, 5, 5, 6, 36, 50, 70]),
        "mode": mode,
        "per_sample_weights": values[100:170].copy() if weighted else None,
        "padding_idx": int(indices[5]) if padded else None,
    }


def short_digest(values):
    return hashlib.sha256(values.tobytes()).hexdigest()[:12]


# Digests of what PyTorch 2.13 gives on x86-64.
TORCH = {
    (1, "sum", False, False): "31b75076dea8",
    (37, "sum", False, True): "868ec905f845",
    (37, "sum", True, False): "249b0c1c1bca",
    (37, "sum", True, True): "eac6e86999c7",
    (37, "mean", False, True): "7762ff38e892",
    (37, "max", False, True): "e2906ceee874",
    (4096, "mean", False, False): "5e23580a6074",
}


@pytest.mark.parametrize("case", TORCH, ids=str)
def test_gives_the_bits_that_pytorch_gave(case):
    assert short_digest(embedding_bag(**hard_case(*case)).values) == TORCH[case]


@pytest.mark.parametrize("placement", ["table", "column", "auto"])
def test_only_a_split_by_row_changes_bits(placement):
    out = embedding_bag(
        **hard_case(*(case := (37, "sum", True, False))), ranks=4, placement=placement
    )
    (layout,) = out.run.tables["Placement"]
    assert (short_digest(out.values) == TORCH[case]) == (layout["placed"] != "by row")


@pytest.mark.parametrize(("ranks", "expected"), [(1, 0), (2, 1), (3, 0)])
def test_ranks_add_their_own_rows_and_are_then_added_in_order(ranks, expected):
    options = {"mode": "sum", "ranks": ranks, "placement": "row"}
    assert pooled([[0, 1, 2]], column(1e8, 1, -1e8), **options) == [expected]


def test_the_default_is_the_mean_of_the_whole_bag():
    assert pooled([[0, 1, 2]], column(1, 10, 1, 0), ranks=2, placement="row") == [4]


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_empty_and_padded_bags_give_zero(mode):
    assert pooled([4, 4, 1], -ROWS, [0, 0, 2], mode=mode, padding_idx=-1) == [0, 0, -2]


def test_a_nan_survives_a_maximum_only_if_it_comes_first():
    first, second = pooled([[0, 1], [1, 0]], column(np.nan, 3), mode="max")
    assert np.isnan(first)
    assert second == 3


def test_the_last_offset():
    assert pooled(range(5), ROWS, [0, 2, 5], mode="sum") == [3, 12, 0]
    assert pooled(range(5), ROWS, [0, 2, 5], mode="sum", include_last_offset=True) == [3, 12]
    assert pooled([[0, 1], [2, 3]], ROWS, mode="sum", include_last_offset=True) == [3, 7]


@pytest.mark.parametrize(("mode", "expected"), [("sum", 5), ("mean", 2.5), ("max", 3)])
def test_the_last_bag_ends_at_the_last_offset(mode, expected):
    weight = [[2.0], [3.0], [100.0]]
    assert pooled([0, 1, 2], weight, [0, 2], mode=mode, include_last_offset=True) == [expected]


@pytest.mark.parametrize("engine", ["rtl", "model"])
@pytest.mark.parametrize(
    ("input", "offsets", "bags"), [([], [], 0), ([1], [], 0), ([], [0], 1), ([[], []], None, 2)]
)
def test_nothing_to_look_up(input, offsets, bags, engine):
    out = embedding_bag(input, ROWS, offsets, ranks=2, engine=engine)
    assert out.values.tolist() == [[0]] * bags
    assert out.run.link_bytes == 0


def test_fp16_rows_are_summed_in_fp32():
    assert pooled([[0] + [1] * 99], np.array([[2048], [1]], np.float16), mode="sum") == [2147]


@pytest.mark.parametrize("placement", ["table", "column"])
def test_int8_rows_have_a_scale_and_a_bias(placement):
    row = [*range(100), *np.array([0.5, -3], "<f4").view(np.uint8)]
    got = pooled([[0, 0]], np.array([row], np.uint8), mode="sum", ranks=2, placement=placement)
    assert got == list(range(-6, 94))


def test_max_norm_shrinks_the_rows_used_in_place():
    weight = np.array([[3, 4], [0.3, 0.4], [6, 8]], np.float32)
    assert pooled([[0, 1]], weight, max_norm=1, mode="sum") == pytest.approx([0.9, 1.2])
    assert weight.ravel() == pytest.approx([0.6, 0.8, 0.3, 0.4, 6, 8])


def test_only_the_rows_used_are_read():
    huge = np.broadcast_to(np.float32(1), (400_000_000, 64))
    assert pooled([[0, 399_999_999]], huge, mode="sum") == [2] * 64


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"input": [0, 5]}, "index 5 is out of range: weight has 5 rows"),
        ({"input": [-1]}, "index -1 is out of range"),
        ({"input": [0.5]}, "input is float64: expected integers"),
        ({"input": [[0], [1, 2]]}, "input cannot be read as an array"),
        ({"input": [[0]]}, "offsets must be None"),
        ({"offsets": None}, "offsets must say where each bag starts"),
        ({"offsets": [1]}, r"offsets\[0\] is 1: expected 0"),
        ({"offsets": [0, 2, 1]}, r"offsets\[2\] is 1, less than"),
        ({"offsets": [0, 3]}, "input has 2 indices"),
        ({"offsets": [], "include_last_offset": True}, "needs at least one"),
        ({"weight": np.ones((5, 1))}, "weight is float64"),
        ({"weight": ROWS.ravel()}, "expected a matrix"),
        ({"weight": np.ones((5, 4097), np.float32)}, "1 to 4,096"),
        ({"weight": np.ones((5, 8), np.uint8)}, "scale and bias"),
        ({"mode": "summ"}, "sum"),
        ({"mode": "max", "sparse": True}, "takes neither"),
        ({"per_sample_weights": [1, 2]}, "need mode 'sum', not 'mean'"),
        ({"per_sample_weights": [1], "mode": "sum"}, r"shape \(1,\), but input has \(2,\)"),
        ({"padding_idx": 5}, "from -5 to 4"),
        ({"max_norm": -1}, "expected a number of at least 0"),
        ({"ranks": 0}, "ranks.* 0"),
    ],
)
def test_bad_arguments(changes, message):
    with pytest.raises(InputError, match=message):
        embedding_bag(**{"input": [0, 1], "weight": ROWS, "offsets": [0]} | changes)


ODD_VALUES = [
    None, True, -1, 0, 1, 2.0, 0.5, 10**400, np.nan, np.inf, 1j, "", "sum", b"1", [], [[]], [0], {},
    {"a": 1}, [None], ["0"], [[1e300]], [10**400], object(), np.int8(1), np.float32(2), np.array(1),
    np.array([0, 1]), np.zeros((0, 1), np.float32), np.zeros((5, 0), np.float32), np.ones([1] * 3),
    np.array([2**63], np.uint64), ROWS.astype(">f4"), np.zeros(0, "i4,i4"),
]  # fmt: skip


@pytest.mark.parametrize("name", [*inspect.signature(embedding_bag).parameters])
def test_no_argument_raises_anything_but_an_input_error(name):
    usual = {"input": [0, 1], "offsets": [0], "mode": "sum", "max_norm": 9, "engine": "model"}
    for value in ODD_VALUES:
        with suppress(InputError):
            out = embedding_bag(**{"weight": ROWS.copy(), **usual, name: copy.copy(value)})
            assert out.values.dtype == np.float32


@st.composite
def calls(draw):
    """Arguments that PyTorch accepts, as arrays."""
    rows, dim = draw(st.integers(1, 6)), draw(st.sampled_from([1, 37]))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    mode = draw(st.sampled_from(["sum", "mean", "max"]))
    shape = draw(st.tuples(st.integers(0, 9)) | st.tuples(st.integers(1, 3), st.integers(1, 3)))
    kind = draw(st.sampled_from([np.int32, np.int64]))
    call = {
        "input": rng.integers(rows, size=shape).astype(kind),
        "weight": np.asarray(rng.normal(size=(rows, dim)), np.float32, draw(st.sampled_from("CF"))),
        "mode": mode,
        "max_norm": draw(st.sampled_from([None, None, 0, 0.5, 7])),
        "norm_type": draw(st.sampled_from([2, 1, 0.5, 3, np.inf])),
        "scale_grad_by_freq": mode != "max" and draw(st.booleans()),
        "sparse": mode != "max" and draw(st.booleans()),
        "include_last_offset": draw(st.booleans()),
        "padding_idx": draw(st.none() | st.integers(-rows, rows - 1)),
    }
    if len(shape) == 1:  # with at least one bag, as PyTorch can crash without any
        later = st.lists(st.integers(0, shape[0]), min_size=call["include_last_offset"], max_size=4)
        call["offsets"] = np.array([0, *sorted(draw(later))], kind)
    if mode == "sum" and draw(st.booleans()):
        call["per_sample_weights"] = rng.normal(size=shape).astype(np.float32)
    return call


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch", reason="PyTorch is not installed: pip install torch")


@given_some(calls(), examples=(100, 200))
def test_every_argument_agrees_with_pytorch(torch, call):
    ours, theirs = (
        {
            k: torch.from_numpy(v).clone() if isinstance(v, np.ndarray) else v
            for k, v in call.items()
        }
        for _ in range(2)
    )
    # PyTorch's modes disagree about indices past the last offset. Its documentation puts them in no
    # bag, so here they get one of their own, which is then dropped. Without offsets the option
    # should mean nothing, though PyTorch 2.6 then loses the last bag.
    expected = torch.nn.functional.embedding_bag(**theirs | {"include_last_offset": False})
    if call["include_last_offset"] and "offsets" in call:
        expected = expected[:-1]
    values = embedding_bag(**ours, engine="model").values
    assert (values.shape, values.tobytes()) == (expected.shape, expected.numpy().tobytes())
    assert torch.equal(ours["weight"], theirs["weight"])


def test_odd_tensors_raise_an_input_error(torch):
    ones = torch.ones(5, 2)
    for weight in ones.bfloat16(), ones.to_sparse(), ones.to("meta"), ones[:1].expand(5, 2):
        with pytest.raises(InputError, match="weight"):
            embedding_bag([[0, 1]], weight, max_norm=1, engine="model")
    half = embedding_bag([[0]], 4 * torch.ones(1, 1).half(), max_norm=1, engine="model")
    assert half.values.tolist() == [[1]]


@pytest.mark.full
class TestBesidePyTorch:
    def same(self, torch, **arguments):
        def tensors():
            return {
                name: torch.from_numpy(value).clone() if isinstance(value, np.ndarray) else value
                for name, value in arguments.items()
            }

        ours, theirs = tensors(), tensors()
        expected = torch.nn.functional.embedding_bag(**theirs).detach().numpy()
        assert nearmem.embedding_bag(**ours).values.tobytes() == expected.tobytes()
        assert torch.equal(ours["weight"].nan_to_num(), theirs["weight"].nan_to_num())

    @pytest.mark.parametrize("case", TORCH, ids=str)
    def test_the_stored_cases(self, torch, case):
        self.same(torch, **hard_case(*case))

    @pytest.mark.parametrize("dim", [2, 15, 16, 17, 100, 513, 4095])
    @pytest.mark.parametrize(
        "kind",
        [("sum", True, False), ("sum", True, True), ("mean", False, True), ("max", False, False)],
    )
    def test_widths(self, torch, dim, kind):
        self.same(torch, **hard_case(dim, *kind))

    def test_max_norm(self, torch):
        self.same(torch, **hard_case(37, "sum", False, True), max_norm=1.5, norm_type=3)

    def test_strided_tensors_and_parameters(self, torch):
        case = hard_case(37, "sum", True, False)
        self.same(torch, **case | {"weight": np.asfortranarray(case["weight"])})
        self.same(torch, **case | {"weight": torch.nn.Parameter(torch.tensor(case["weight"]))})
        self.same(torch, **case | {"per_sample_weights": torch.linspace(0.1, 3, 140)[::2]})

    def test_a_jagged_input(self, torch):
        bags = [torch.tensor([1, 2, 3]), torch.tensor([4])]
        self.same(torch, input=torch.nested.nested_tensor(bags, layout=torch.jagged), weight=ROWS)

    def test_int8_rows(self, torch):
        case = hard_case(37, "sum", True, False)
        case["weight"][9] = 1
        packed = torch.ops.quantized.embedding_bag_byte_prepack(torch.tensor(case["weight"]))
        indices, offsets, weights = (
            torch.tensor(case[name]) for name in ("input", "offsets", "per_sample_weights")
        )
        expected = torch.ops.quantized.embedding_bag_byte_rowwise_offsets(
            packed, indices, offsets, per_sample_weights=weights
        )
        got = embedding_bag(**case | {"weight": packed}).values
        assert got.tobytes() == expected.numpy().tobytes()
