"""PyTorch's files and safetensors give the trace that .npz gives, and run no code."""

import gzip
import io
import sys

import numpy as np
import pytest
from safetensors.numpy import save

from nearmem.host_driver.data import read_trace
from nearmem.models.errors import InputError
from tests.host_driver.data.samples import npz, trace
from tests.host_driver.data.test_field import FILES
from tests.host_driver.data.test_traces import INDICES, bags

META = FILES / "tables3_batch8.pt.gz"
ARRAYS = {"indices": np.array(INDICES), "lengths": np.array([[2, 1], [3, 0]], np.int32)}
BAGS = [[[4, 1], [1]], [[7, 0, 2], []]]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def saved(torch, value, **how):
    torch.save(value, stream := io.BytesIO(), **how)
    return stream.getvalue()


def test_the_layout_of_dlrm_datasets(torch):
    first, *_ = tables = bags(read_trace(META))
    assert ([len(table) for table in tables], first[:2]) == ([8] * 3, [[127], [153, 863, 959]])


@pytest.mark.parametrize("zipped", [True, False])
def test_tuples_and_dicts(write, torch, zipped):
    def read(value):
        content = saved(torch, value, _use_new_zipfile_serialization=zipped)
        return read_trace(write(gzip.compress(content)))

    indices, lengths = map(torch.from_numpy, ARRAYS.values())
    offsets = torch.tensor([0, 2, 3, 6, 6])
    assert bags(read((indices.float(), offsets, lengths))) == BAGS  # Meta's indices are floats
    assert bags(read((indices, offsets, None))) == [BAGS[0] + BAGS[1]]
    assert read((indices, offsets, torch.ones(6).bfloat16() / 2)).tables[0].weights[0] == 0.5
    assert bags(read(indices.reshape(2, 3))) == [[INDICES[:3], INDICES[3:]]]
    named = read({"values": indices, "offsets": offsets, "keys": ["a", "b"], "rows": 50})
    assert (bags(named), [(t.name, t.rows) for t in named.tables]) == (BAGS, [("a", 50), ("b", 50)])


def test_wide_indices_are_not_copied():
    assert np.shares_memory(read_trace(ARRAYS).tables[0].indices, ARRAYS["indices"])


@pytest.mark.parametrize("zipped", [True, False])
def test_no_code_runs(write, torch, tmp_path, monkeypatch, zipped):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    with pytest.raises(InputError, match="could run code"):
        read_trace(write(saved(torch, (Trap(), 1), _use_new_zipfile_serialization=zipped)))
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("version", ["2.6.0", "2.9.1+cpu", "2.10.0a0+git1", "1.13.1"])
def test_an_unsound_pytorch_loads_nothing(torch, monkeypatch, version):
    monkeypatch.setattr(torch, "__version__", version)
    monkeypatch.delattr(torch, "load")
    with pytest.raises(InputError, match=r"could run code from it; run pip install 'torch>=2\.10'"):
        read_trace(META)


def test_without_pytorch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match="needs PyTorch; run pip install"):
        read_trace(META)


def test_bad_pytorch_files(write, torch):
    ids = torch.tensor(INDICES)
    for content, message in [
        (saved(torch, ids)[:-40], "cut off or damaged"),
        (saved(torch, ids, _use_new_zipfile_serialization=False)[:-9], "cut off or damaged"),
        (saved(torch, [ids] * 4), "expected a tuple of indices, offsets and lengths"),
        (saved(torch, {"model": {"weight": ids}}), "'model': expected a tensor"),
        (saved(torch, ids.to_sparse()), "expected a dense tensor"),
        (saved(torch, ids.expand(1 << 27, 6)), "over the limit of 200 times"),
    ]:
        with pytest.raises(InputError, match=message):
            read_trace(write(content))


def test_safetensors(write):
    content = save(ARRAYS)
    assert trace(write(content)) == trace(write(npz(**ARRAYS)))
    with pytest.raises(InputError, match="safetensors file is cut off or damaged"):
        read_trace(write(content[:-1]))
