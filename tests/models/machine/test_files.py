import re
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nearmem.models.errors import InputError
from nearmem.models.machine import Machine, load_machine, machine_toml, presets

STORED = Path(__file__).with_name("format-1.toml")
TEXT = STORED.read_text()


@pytest.fixture
def load(tmp_path):
    def from_content(content):
        path = tmp_path / "my box.TOML"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_machine(path)

    return from_content


def test_format_1_is_read():
    machine = load_machine(STORED, ["Pcie.Lanes = 8"])
    assert (machine.host.threads, machine.host.reaction_ns, machine.pool.lanes) == (4, 1500.5, 8)
    assert (machine.pcie.generation, machine.pcie.lanes) == (3, 8)
    assert machine.device.peer_to_peer is False
    assert machine.dpu == Machine().dpu
    assert (machine.dram.mt_per_s, machine.ranks, machine.host.same_dram) == (2400, 8, False)


@pytest.mark.parametrize(
    ("head", "line", "presets"),
    [
        ("", "{}", "recnmp"),
        ("format = 1", "{}", "recnmp"),
        ("format = 2", "{}", "server"),
        ('format = 1\nextends = "default"', "{}", "recnmp"),
        ('format = 2\nextends = "default"', "{}", "server"),
        ('format = 1\nextends = "a30"', "{}", "recnmp,a30"),
        ('format = 2\nextends = "a30"', "{}", "server,a30"),
        ('format = 2\nextends = "hbm2"', "{}", "hbm2"),
        ('extends = "server"', "{}", "server"),
        ("", "server,{}", "server"),
        ('format = 1\nextends = "default"', "server,{}", "server"),
        ("format = 1", "a30,{}", "recnmp,a30"),
        ("format = 2", "recnmp,{}", "recnmp"),
        ("format = 2", "{},upmem", "server,upmem"),
    ],
)
def test_the_format_says_which_machine_gives_the_other_keys(tmp_path, caplog, head, line, presets):
    (path := tmp_path / "mine.toml").write_text(f"{head}\n[pcie]\nlanes = 8")
    for _ in range(2):
        assert load_machine(line.format(path)) == load_machine(presets, "pcie.lanes=8")
    assert caplog.text.count("those of the preset recnmp") == ((head, line) == ("", "{}"))


@pytest.mark.parametrize(
    ("name", "text", "tool"),
    [
        ("memory.ini", "[dram_structure]\nprotocol = DDR4\n", "DRAMsim3"),
        ("memory.YAML", "MemorySystem:\n  DRAM:\n    impl: DDR4\n", "Ramulator"),
    ],
)
def test_another_simulators_file_is_named(tmp_path, name, text, tool):
    (path := tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{tool}'s format is not read"):
        load_machine(path)
    path.write_text(TEXT)
    assert load_machine(path) == load_machine(STORED)


@pytest.mark.parametrize("preset", presets())
def test_what_is_printed_is_read(load, preset):
    assert load(machine_toml(load_machine(preset))) == load_machine(preset)


FORMS = {
    "byte-order mark": TEXT.encode("utf-8-sig"),
    "UTF-16": TEXT.encode("utf-16"),
    "Windows-1252": f"# für mich\n{TEXT}".encode("cp1252"),
    "CRLF": TEXT.replace("\n", "\r\n"),
    "CR": TEXT.replace("\n", "\r"),
    "upper case": TEXT.upper().replace("FALSE", '"FALSE"'),
    "values in quotes": re.sub(r"= (.*)", r'= "\1"', TEXT),
    "whole numbers with a point": re.sub(r"(?m)= (\d+)$", r"= \1.0", TEXT),
    "no format": TEXT.replace("format = 1", ""),
}


@pytest.mark.parametrize("form", FORMS)
def test_however_it_was_saved(load, form):
    assert load(FORMS[form]) == load_machine(STORED)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format = 1", "format = 3", "line 2: format = 3, but this nearmem reads format 1 or 2"),
        ("threads", "treads", "line 5: unknown .* 'host.treads'; did you mean 'host.threads'"),
        ("[host]", "", "line 5: unknown machine key 'threads'; did you mean '.*threads'"),
        ("[dram]", "[drum]", "line 12: .* did you mean 'dram.channels'"),
        ("threads = 4", "threads = 0", "line 5: host.threads = 0: it should be greater"),
        ("threads = 4", "threads = true", "line 5: host.threads = true: this key is not a switch"),
        ("threads = 4", "threads = 4\nTHREADS = 5", "'THREADS' is given twice"),
        ("1500.5", "nan", "line 6: host.reaction_ns = nan"),
        ("1500.5", "1500,5", "line 6: expected TOML, .* write numbers with a decimal point"),
        ("false", "False", "line 22: expected TOML, .* true or false in lower case"),
        pytest.param("false", "[" * 5000, "expected TOML", id="deep nesting"),
        pytest.param(TEXT, "\n", "the file is empty", id="empty"),
    ],
)
def test_faults(load, old, new, message):
    with pytest.raises(InputError, match=message):
        load(TEXT.replace(old, new))


@given(st.integers(0, len(TEXT)), st.integers(0, 9), st.text('[]{}=."\n-e9a \0', max_size=4))
def test_damage_gives_a_machine_or_an_input_error(load, place, removed, inserted):
    with suppress(InputError):
        assert isinstance(load(TEXT[:place] + inserted + TEXT[place + removed :]), Machine)
