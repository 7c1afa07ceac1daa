import re

import pytest

from tests import ROOT

PAGE = ROOT / "docs/validation.md"


def test_the_manuals_page_is_what_validate_prints(cli):
    """For one quick part; `test_the_whole_page_is_current` takes minutes."""
    printed = cli("validate", "--only", "dram", "--markdown").out
    section = printed[printed.index("\n## ") :]
    assert len(re.findall(r"^\| (read|update) ", section, re.MULTILINE)) == 29
    assert section in PAGE.read_text()


@pytest.mark.full
def test_the_whole_page_is_current(cli):
    def steady(text):
        return [line for line in text.splitlines() if "two-level queue" not in line]

    assert steady(cli("validate", "--markdown").out) == steady(PAGE.read_text())
