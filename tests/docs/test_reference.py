"""The reference covers what is public, and the manual and the examples use nothing else."""

import ast
import re
import textwrap

import pytest

import nearmem
from nearmem.cli.main import BENCHMARKS, COMMANDS, parser_for
from tests import ROOT
from tests.docs.test_docs import PAGES, blocks, name_of

COMMANDS_PAGE = (ROOT / "docs/reference/commands.md").read_text()
PYTHON_PAGE = (ROOT / "docs/reference/python.md").read_text()
EVERY_COMMAND = [*sorted(COMMANDS.keys() - {"bench"}), *(f"bench {name}" for name in BENCHMARKS)]


def torch_names():
    """Read from the source, so that PyTorch need not be installed."""
    *_, assignment = ast.parse((ROOT / "src/nearmem/torch/__init__.py").read_text()).body
    return ast.literal_eval(assignment.value)


PUBLIC = [*nearmem.__all__, *(f"torch.{name}" for name in torch_names())]


def private_names(program):
    """What the program takes from `nearmem`, by an import or an attribute, that is not public."""
    used = []
    for node in ast.walk(ast.parse(textwrap.dedent(program))):
        if isinstance(node, ast.Import):
            used += [each.name for each in node.names]
        elif isinstance(node, ast.ImportFrom):
            used += [f"{node.module}.{each.name}" for each in node.names]
        elif isinstance(node, ast.Attribute):
            used.append(ast.unparse(node))
    own = {re.match(r"nearmem\.((?:torch\.)?\w+)|", name)[1] for name in used}
    return own - {None, "torch", *PUBLIC}


@pytest.mark.parametrize(
    ("program", "names"),
    [
        ("from nearmem.host_driver.data import read_trace", {"host_driver"}),
        ("import nearmem.torch.watch", {"torch.watch"}),
        ("from nearmem import Run, sims", {"sims"}),
        ("nearmem.models.errors.ToolError", {"models"}),
        ("import nearmem.torch; nearmem.torch.record(m).save; nearmem.Run.to_json", set()),
    ],
)
def test_private_names_are_found(program, names):
    assert private_names(program) == names


@pytest.mark.parametrize("path", [*PAGES, *sorted(ROOT.glob("examples/**/*.py"))], ids=name_of)
def test_programs_use_only_public_names(path):
    programs = [path.read_text()] if path.suffix == ".py" else blocks(path, "py(?:thon)?")
    assert set().union(*map(private_names, programs)) == set()


def test_the_python_page_has_every_public_name():
    cells = re.findall(r"^\| (`.*?) \|", PYTHON_PAGE, re.MULTILINE)
    assert set(PUBLIC) <= set(re.findall(r"`([\w.]+)[^`]*`", " ".join(cells)))


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))


def flags_of(command):
    return set(parser_for(command.split())[1]._option_string_actions)


@pytest.mark.parametrize("command", EVERY_COMMAND)
def test_each_command_has_a_row_whose_flags_it_takes(command):
    (row,) = re.findall(rf"^\| `nearmem {command}\b.*", COMMANDS_PAGE, re.MULTILINE)
    assert flags_in(row) <= flags_of(command)


def test_the_commands_page_names_no_unknown_flag():
    assert flags_in(COMMANDS_PAGE) <= {"--version"}.union(*map(flags_of, EVERY_COMMAND))
