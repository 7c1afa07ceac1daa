"""The commands and programs in the README and the manual run as they are printed.

A `sh` block that starts with `nearmem`, and every `python` block, runs by default. The
`$ nearmem` lines of `console` blocks are the full sizes. A page's blocks share a folder.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests import need_torch

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
# These commands name a board, a cluster or a file that only the reader has.
_READERS_OWN = re.compile(r"--port |--scheduler |\bmy[-_.]")
_PLAIN_WORDS = re.compile(r"nearmem [\w .,:=/+-]*")


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def sections(page):
    """The anchors that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def small_commands(page):
    return [block for block in blocks(page, "sh") if block.startswith("nearmem ")]


def full_commands(page):
    text = "".join(blocks(page, "console")).replace("\\\n", " ")
    lines = re.findall(r"^\$ ((?:nearmem |[A-Z]+=).*)", text, re.MULTILINE)
    return [line for line in lines if not _READERS_OWN.search(line)]


def pages_with(find):
    return pytest.mark.parametrize("page", [*filter(find, PAGES)], ids=name_of)


@pytest.fixture
def folder(page, tmp_path, monkeypatch):
    """The current one, with the examples, and with each block that opens with its file's name."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for block in blocks(page, "(?:toml|c|py)"):
        if name := re.match(r"(?:#|//) (\S+\.(?:toml|c|py))\b", block):
            (tmp_path / name[1]).write_text(block)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    return tmp_path


def run_in_shell(script):
    subprocess.run(["bash", "-exuo", "pipefail", "-c", script], check=True)


def program_of(page):
    program = "\n".join(blocks(page, "python"))
    if "torch" in program:
        need_torch()
    return program


@pages_with(small_commands)
def test_commands(page, folder, cli):
    """To spare the imports, a line runs in this process unless it may need a shell."""
    for line in "".join(small_commands(page)).replace("\\\n", " ").splitlines():
        if _PLAIN_WORDS.fullmatch(line):
            outcome = cli(*line.split()[1:])
            assert outcome.status == 0, f"{line}\n{outcome.err}"
        else:
            run_in_shell(line)


@pages_with(lambda page: blocks(page, "python"))
def test_programs(page, folder):
    exec(compile(program_of(page), f"<{name_of(page)}>", "exec"), {"__name__": "__main__"})


@pytest.mark.full
@pages_with(small_commands)
def test_commands_in_a_shell(page, folder):
    run_in_shell("".join(small_commands(page)))


@pytest.mark.full
@pages_with(lambda page: blocks(page, "python"))
def test_programs_in_a_fresh_python(page, folder):
    subprocess.run([sys.executable, "-c", program_of(page)], check=True)


@pytest.mark.full
@pages_with(full_commands)
def test_commands_at_full_size(page, folder, data):
    # Files go by their bare names; a folder does too, unless one of its files has that name.
    for path in {path.name: path for path in [*data.glob("*"), *data.glob("*/*")]}.values():
        (folder / path.name).symlink_to(path)
    run_in_shell("\n".join(full_commands(page)))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    def exists(file, section):
        target = page.parent / file if file else page
        return target.exists() and (not section or section in sections(target))

    links = re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", prose(page))
    assert [link for link in links if not exists(*link)] == []
