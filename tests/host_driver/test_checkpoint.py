import numpy as np
import pytest

from nearmem.host_driver import checkpoint
from nearmem.host_driver.checkpoint import Checkpoint
from nearmem.host_driver.files import write_arrays
from nearmem.models.errors import InputError


@pytest.fixture
def path(tmp_path):
    Checkpoint(tmp_path / "run", {"data": "abc"}).save({"epoch": 3}, {"w": np.arange(50)})
    return tmp_path / "run"


def test_a_later_format_is_refused(path, monkeypatch):
    monkeypatch.setattr(checkpoint, "FORMAT", 1)
    with pytest.raises(InputError, match="format 2, but this nearmem reads up to 1"):
        Checkpoint(path).load()


def test_a_changed_array_in_a_sound_archive_is_refused(path):
    with np.load(path) as stored:
        arrays = dict(stored)
    write_arrays(path, arrays | {"w": arrays["w"] ^ 1})
    with pytest.raises(InputError, match="damaged"):
        Checkpoint(path).load()


def test_damage_anywhere_is_refused_or_harmless(path):
    whole = path.read_bytes()
    cut = [whole[:size] for size in range(0, len(whole), 37)]
    flipped = [
        whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :] for at in range(len(whole))
    ]
    for damaged in cut + flipped:
        path.write_bytes(damaged)
        try:
            state, arrays = Checkpoint(path).load()
        except InputError as error:
            assert "damaged" in str(error)
        else:
            assert (state, arrays["w"].tolist()) == ({"epoch": 3}, list(range(50)))
