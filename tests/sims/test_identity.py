"""What tells one run from another."""

import subprocess
import sys

import pytest

import nearmem
from nearmem.models.errors import InputError
from nearmem.models.settings import Checked
from nearmem.sims.checkpoints.folder import Checkpoints
from nearmem.sims.identity import code_digest
from nearmem.sims.own_code import load_class

POLICY = """
import numpy
import nearmem
from ages import limits

class Own(nearmem.FlushPolicy):
    most_age = limits.MOST

    def rank(self, due, made):
        import later
        return numpy.minimum(due, later.MOST)
"""
FILES = {
    "own.py": POLICY,
    "later.py": "MOST = 1",
    "ages/__init__.py": "",
    "ages/limits.py": "from .deep import MOST",
    "ages/deep.py": "MOST = 4",
}


@pytest.fixture
def load(tmp_path):
    for name, text in {**FILES, "unused.py": ""}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    return lambda: load_class(str(tmp_path / "own.py"), nearmem.FlushPolicy)


@pytest.mark.parametrize("edited", [*FILES, "unused.py"])
def test_a_checkpoint_knows_a_class_and_all_that_it_imports(load, tmp_path, edited):
    def checkpoint():
        return Checkpoints(tmp_path).open("run", {}, Checked(), [load()])

    checkpoint().save({"step": 3}, {})
    with (tmp_path / edited).open("a") as file:
        file.write("\nEDITED = True\n")
    if edited == "unused.py":
        assert checkpoint().load().state == {"step": 3}
    else:
        with pytest.raises(InputError, match="own_code was 'Own "):
            checkpoint().load()


def test_an_edited_module_is_imported_again(load, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    assert load().most_age == 4
    (tmp_path / "ages/deep.py").write_text("MOST = 5")
    assert load().most_age == 5


def test_a_class_has_the_same_identity_in_another_process_and_folder(load, tmp_path):
    here = code_digest(load())
    moved = tmp_path.rename(tmp_path.with_name(f"{tmp_path.name}-moved"))
    script = (
        "import nearmem; from nearmem.sims import identity, own_code;"
        "print(identity.code_digest(own_code.load_class('own.py', nearmem.FlushPolicy)))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", script], cwd=moved, text=True) == f"{here}\n"
    )


def test_what_our_base_classes_put_into_an_object_does_not_count(load):
    (policy := object.__new__(load())).added_by_a_later_release = 1
    assert code_digest(policy) == code_digest(load()) != ""


def test_nearmems_own_classes_do_not_count():
    assert [code_digest(each) for each in (nearmem.FlushPolicy, None, "sgd")] == [""] * 3
