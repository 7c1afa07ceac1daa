import pytest
from hypothesis import given
from hypothesis import strategies as st

from nearmem.models.errors import InputError
from nearmem.models.text import decode, read_text, read_toml

TOML = 'name = "a"\nbias = -1\n'


@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\r\0\ufeff")),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
)
def test_unicode_comes_back_however_unlike_prose_it_is(text, encoding):
    assert decode(text.encode(encoding), "file")[0] == text


@given(st.text("ab1,;\n éüß€“”\xa0"))
def test_windows_1252_comes_back(text):
    text = f"Köln{text}"
    assert decode(text.encode("cp1252"), "file") == (text, "cp1252")


@pytest.mark.parametrize("content", [b"\x81\xff", TOML.encode("utf-16-le")])
def test_other_bytes_are_refused(tmp_path, content):
    (path := tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match="save it as UTF-8"):
        read_text(path)


@pytest.mark.parametrize(
    ("copied", "message"),
    [
        (f"```toml\n{TOML}```\n", "line 1: .* remove the code fence"),
        (f"{TOML}```", "line 3: .* remove the code fence"),
        (TOML.replace('"a"', "“a”"), "line 1: .* replace the typographic quotes"),
        (TOML.replace('a"', "a”"), "line 1: .* replace the typographic quotes"),
        (TOML.replace(" ", "\xa0"), "line 1: .* replace the no-break spaces"),
        (TOML.replace("-", "−"), "line 2: .* replace the typographic minus"),
    ],
)
def test_what_copying_did_to_toml_is_named(tmp_path, copied, message):
    (path := tmp_path / "file").write_text(copied, encoding="utf-8")
    with pytest.raises(InputError, match=message):
        read_toml(path)
    mended = copied.translate(str.maketrans("“”\xa0−", '"" -'))
    path.write_text(mended.replace("```toml", "").replace("```", ""), encoding="utf-8")
    assert read_toml(path).values == {"name": "a", "bias": -1}
