"""What tells one run from another."""

import subprocess
import sys
from argparse import Namespace
from dataclasses import make_dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import nearmem
from nearmem.models.errors import InputError
from nearmem.sims.identity import identity
from nearmem.sims.own_code import load_class
from nearmem.sims.setup import Setup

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
        return Setup(checkpoints=tmp_path).checkpoint("run", {}, code=[load()])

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
    here = identity({}, code=[load()])
    moved = tmp_path.rename(tmp_path.with_name(f"{tmp_path.name}-moved"))
    script = (
        "import nearmem; from nearmem.sims import identity, own_code;"
        "print(identity.identity({}, code=[own_code.load_class('own.py', nearmem.FlushPolicy)]))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", script], cwd=moved, text=True) == f"{here}\n"
    )


def test_classes_without_a_file_and_objects_differ_by_their_code_and_values():
    def typed(body):
        exec(f"class Own:\n {body}", names := {"__name__": "notebook"})
        return names["Own"]

    def holding(value):
        (each := typed("pass")()).rate = value
        return each

    def all_kinds():
        bodies = ["def f(self): return 1", "def f(self): return 2", "f = 1", "f = 2"]
        bodies += [
            f"@{kind}\n def f(*_): return {n}"
            for kind in ("staticmethod", "property")
            for n in (1, 2)
        ]
        bodies += [f"def f(self, x): return x in {{'a', {n}}}" for n in (1, 2)]
        codes = [*map(typed, bodies), *map(holding, (0.1, 0.2, np.arange(2), np.arange(3)))]
        holders = make_dataclass("Rates", ["rate"], slots=True), SimpleNamespace, Namespace
        codes += [holding(holder(rate=rate)) for holder in holders for rate in (1, 2)]
        return [identity({}, code=[code])["own_code"] for code in codes]

    assert all_kinds() == all_kinds() and len(set(all_kinds())) == len(all_kinds())


def test_a_class_may_capture_a_variable_that_was_never_set():
    def made(has_limit):
        if has_limit:
            limit = 1
        return type("Own", (), {"__module__": "notebook", "limit": lambda _: limit})

    assert identity({}, code=[made(False)]) != identity({}, code=[made(True)])


def test_nearmems_own_classes_count_as_the_simulator():
    assert identity({}, code=[nearmem.FlushPolicy, None, "sgd"]) == identity({})
