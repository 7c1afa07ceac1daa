import re

import pytest

from nearmem.sims.bench import validation
from nearmem.sims.bench.published import host
from nearmem.sims.result import Run
from tests import ROOT

PAGE = ROOT / "docs/validation.md"
HOST = re.compile(rf"## {validation.PARTS['host']}\n.*?(?=## )", re.DOTALL)


def test_update_restores_one_part_of_the_manuals_page(cli, tmp_path):
    """For one quick part; `test_the_whole_page_is_current` takes minutes."""
    text = PAGE.read_text()
    (page := tmp_path / "page.md").write_text(text.replace("| read 64 B rows", "| spoilt"))
    assert page.read_text() != text
    printed = cli("validate", "--only", "dram", "--update", page).out
    assert len(re.findall(r"^(read|update) ", printed, re.MULTILINE)) == 29
    assert page.read_text() == text


def test_update_leaves_any_other_file_alone(cli, tmp_path):
    (page := tmp_path / "notes.md").write_text("# My notes\n")
    assert "begins with '# Validation'" in cli("validate", "--update", page).err
    assert page.read_text() == "# My notes\n"


def test_a_short_table_keeps_every_miss_and_every_note():
    errors = [0.01] * 12 + [0.06, -0.04, -0.5, None, 0.0]
    common = {"source": "", "theirs": 1, "ours": 1, "unit": "", "calibrated": False}
    rows = [
        common | {"what": str(n), "error": error, "why": "Why." * (n == 16)}
        for n, error in enumerate(errors)
    ]
    run = Run(name="dpu", engine="rtl", time_s=None, tables={"figures": rows})
    (table,) = validation.tables(run, is_short=True)
    assert [row[0] for row in table.rows] == ["0", "12", "14", "15", "16"]
    assert table.notes == ["The other 12 figures agree within 4.0%.", "1. Why."]


@pytest.mark.full
def test_the_whole_page_is_current(cli):
    """But for the figures that are timed on the computer at hand."""

    def steady(text):
        return [line for line in HOST.sub("", text).splitlines() if "two-level queue" not in line]

    parts = ",".join(part for part in validation.PARTS if part != "host")
    assert steady(cli("validate", "--only", parts, "--markdown").out) == steady(PAGE.read_text())


def test_the_page_compares_every_case_with_pytorch():
    section = HOST.search(PAGE.read_text())[0]
    assert re.findall(r"^\| 1 thread, (.*?) \|", section, re.MULTILINE) == [*map(str, host.CASES)]


@pytest.mark.full
def test_the_host_is_compared_with_pytorch_on_this_computer(cli):
    """Its errors depend on what else the computer does, so they are not judged here."""
    pytest.importorskip("torch")
    (run,) = cli("validate", "--only", "host", "--json").json["runs"]
    rows = {row["what"]: row for row in run["tables"]["figures"]}
    assert f"1 thread, {host.CASES[0]}" in rows
    assert all(row["theirs"] > 0 and row["ours"] > 0 for row in rows.values())
