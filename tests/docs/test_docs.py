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


def run(command, page, folder):
    """In a folder with the examples, and with each block that opens with its file's name."""
    (folder / "examples").symlink_to(ROOT / "examples")
    for block in blocks(page, "(?:toml|c|py)"):
        if name := re.match(r"(?:#|//) (\S+\.(?:toml|c|py))\b", block):
            (folder / name[1]).write_text(block)
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    assert subprocess.run(command, cwd=folder, env=env, check=False).returncode == 0


@pages_with(small_commands)
def test_commands(page, tmp_path):
    run(["bash", "-exo", "pipefail", "-c", "".join(small_commands(page))], page, tmp_path)


@pages_with(lambda page: blocks(page, "python"))
def test_programs(page, tmp_path):
    if "torch" in "".join(blocks(page, "python")):
        need_torch()
    run([sys.executable, "-c", "\n".join(blocks(page, "python"))], page, tmp_path)


@pytest.mark.full
@pages_with(full_commands)
def test_commands_at_full_size(page, tmp_path, data):
    # Files go by their bare names; a folder does too, unless one of its files has that name.
    for path in {path.name: path for path in [*data.glob("*"), *data.glob("*/*")]}.values():
        (tmp_path / path.name).symlink_to(path)
    run(["bash", "-exuo", "pipefail", "-c", "\n".join(full_commands(page))], page, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    def exists(file, section):
        target = page.parent / file if file else page
        return target.exists() and (not section or section in sections(target))

    links = re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", prose(page))
    assert [link for link in links if not exists(*link)] == []
