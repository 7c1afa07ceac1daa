"""Reading a user's cell library."""

import bz2
import gzip
import random
import re
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nearmem.host_driver.data.source import Source
from nearmem.models.errors import InputError
from nearmem.sims.silicon.liberty import Group, parse
from nearmem.sims.silicon.library import read_library
from tests.fpga.tiny_library import CELLS, GATES, liberty

TEXT = liberty()
NAMES = st.sampled_from(["a", "a_1", "b", "cell"])
VALUES = st.text("ab1.,;:{}()/*µ ", max_size=6).map(str.strip)
ATTRIBUTES = st.dictionaries(NAMES, VALUES, max_size=2)
GROUPS = st.recursive(
    st.builds(Group, NAMES, VALUES, ATTRIBUTES),
    lambda inner: st.builds(Group, NAMES, VALUES, ATTRIBUTES, st.lists(inner, max_size=2)),
    max_leaves=4,
)
GAPS = ["", " ", "\r\n", "\t", " \\\n", '/* } " */', "// {\n"]


@pytest.fixture
def read(tmp_path):
    def written_and_read(text, *dont_use):
        (path := tmp_path / "tiny.lib").write_text(text)
        return read_library(path, dont_use)

    return written_and_read


@given(st.lists(GROUPS, max_size=2), st.integers())
def test_any_layout_gives_the_same_groups(groups, seed):
    rng = random.Random(seed)

    def written(group):
        forms = '{} : "{}";', '{}:"{}"\n', '{} ("{}") ;'
        parts = [rng.choice(forms).format(*each) for each in group.attributes.items()]
        parts = [f'{group.kind} ("{group.name}")', "{", *parts, *map(written, group.groups), "}"]
        return "".join(rng.choice(GAPS) + part for part in parts)

    def kept(group):
        inner = [kept(each) for each in group.groups if each.kind[0] != "a"]
        return Group(group.kind, group.name, group.attributes, inner)

    library = Group("library", "x", {}, groups)
    assert parse(Source("x", written(library).encode()), re.compile("a.*")) == [kept(library)]


@given(st.integers(0, len(TEXT.rstrip()) - 1))
def test_a_file_that_is_cut_anywhere_is_refused(read, length):
    with pytest.raises(InputError, match=r"tiny.lib(: the library is cut off| is no cell library)"):
        read(TEXT[:length])


@given(st.randoms(use_true_random=False))
def test_damage_gives_a_library_or_an_input_error(read, rng):
    words = re.split(r"([\w.]+|\S)", TEXT)
    for _ in range(2):
        words[rng.randrange(len(words))] = rng.choice(["", "0", "-1", "nan", "1e999", *words[:99]])
    with suppress(InputError):
        library = read("".join(words))
        assert not re.search(r"\b(nan|inf)\b", library.as_liberty() + library.as_genlib())


@pytest.mark.parametrize("form", [{}, {"ps": 1000}, {"ff": 1000}, {"load_first": True}])
def test_units_and_the_order_of_axes_are_respected(read, form):
    library = read(liberty(**form))
    pin = next(gate for gate in library.gates.values() if gate.name == "XOR").inputs["B"]
    assert (pin.load_ff, pin.sense) == (pytest.approx(2), "non_unate")
    # The second point lies beyond the table.
    assert [pin.delays[0].at(50, 7), pin.delays[1].at(200, 20)] == pytest.approx([56, 108])
    assert library.flip_flop.setups[1].at(0, 30) == pytest.approx(8)


def test_a_folder_of_packed_files_is_one_library(read, tmp_path):
    (folder := tmp_path / "it's a; folder").mkdir()
    (folder / "gates.lib.gz").write_bytes(gzip.compress(liberty(GATES).encode()))
    (folder / "$(flip flop).lib.bz2").write_bytes(bz2.compress(liberty(["DFF"]).encode()))
    (folder / "LICENSE").write_text("no library")
    assert read_library(folder) == read(TEXT)
    for kind in "zip", "tar", "gztar":
        archive = Path(shutil.make_archive(tmp_path / "packed", kind, tmp_path, folder.name))
        assert read_library(archive) == read(TEXT)
        archive.write_bytes(archive.read_bytes()[:200])
        with pytest.raises(
            InputError, match=rf"{archive.name}: this .* (cannot be read|is cut off)"
        ):
            read_library(archive)
    (folder / "slow.lib").write_text(liberty(["INV"]))
    with pytest.raises(InputError, match=r"'INV' is in .*gates.lib.gz and again in .*slow.lib"):
        read_library(folder)


def test_unwanted_cells_are_left_out(read):
    marked = TEXT.replace('("XOR") {', '("XOR") { dont_use : true;')
    assert read(marked) == read(TEXT, "X*") == read(liberty(set(CELLS) - {"XOR"})) != read(TEXT)
    with pytest.raises(InputError, match=r"no cell of .* matches 'x\*'"):
        read(TEXT, "x*")


def test_of_several_arcs_the_slowest_counts(read):
    slower = re.search(
        r'timing \(\) \{ related_pin : "A B"; timing_sense : non.*?\n \}', TEXT, re.S
    )
    arc = slower[0].replace('"A B"', '"B"').replace('"30, 42, 60"', '"90, 42, 0"')
    library = read(TEXT.replace(slower[0], slower[0] + arc))
    pins = next(gate for gate in library.gates.values() if gate.name == "XOR").inputs
    assert [pins[name].delays[0].values[0] for name in "AB"] == [[30, 42, 60], [90, 42, 60]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is no cell library: expected Liberty text"),
        (b"module top; endmodule", "is no cell library"),
        (bytes(range(256)), "is no cell library"),
        (gzip.compress(TEXT.encode())[:-30], "this gzip file is cut off"),
        (liberty(GATES), "has no usable flip-flop for the rising edge"),
        (TEXT.replace('clocked_on : "CK"', 'clocked_on : "!CK"'), "no usable flip-flop"),
        (liberty(["DFF", "XOR"]), "no usable inverter, and no buffer, and no AND, NAND"),
        (TEXT.replace("1ps", "1 week"), "its time_unit is '1 week'"),
        (TEXT.replace("area : 5", "area : big"), "cell 'XOR': expected a number, not 'big'"),
        (TEXT.replace('"!A"', '"!A;\x1b"'), r"cannot read the function '!A;\x1b'"),
        (TEXT.replace('"30, 42, 60"', '"30, 42"'), "'BUF': its cell_rise needs rising indices"),
        (TEXT.replace("time_unit :", "time_unit ="), "line 3: expected `NAME : VALUE;`"),
        (TEXT.replace("area : 20", "area : 0e0"), "no usable flip-flop"),
        (re.sub(r'"\d+, \d+, \d+"(?=, |\); }\n[cr])', '"0, 0, 0"', TEXT), "no delay above 0"),
        (TEXT + "}", "expected `NAME : VALUE;`"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_is_no_usable_library_is_refused(cli, tmp_path, content, message):
    (path := tmp_path / "x.lib").write_bytes(content.encode() if type(content) is str else content)
    outcome = cli("synth", "dpu", "--liberty", path)
    assert (outcome.status, f"{path}" in outcome.err) == (2, True)
    assert message in outcome.err


def test_an_empty_folder_or_a_missing_file_is_refused(cli, tmp_path):
    assert "holds no cell library" in cli("synth", "dpu", "--liberty", tmp_path).err
    assert "No such file" in cli("synth", "dpu", "--liberty", tmp_path / "x.lib").err
