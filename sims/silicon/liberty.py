"""The syntax of Liberty, the format of cell libraries."""

import re
from dataclasses import dataclass, field

from nearmem.host_driver.data.source import Source
from nearmem.models.errors import InputError

# A backslash continues a line. Semicolons count as space, since many files leave some out.
_SPACE = rb"(?:[\s;\\]++|/\*.*?\*/|//[^\n]*+)*+"
_STRING = rb'"[^"]*+"'
_STATEMENT = re.compile(
    rb"%b(?:(?P<name>\w++)\s*+(?::[ \t\\\r\n]*+(?P<value>%b|(?:[^;\n{}/\"]|/(?![*/]))++)"
    rb"|\((?P<arguments>(?:[^\"()]++|%b)*+)\)%b(?P<opens>\{)?)|(?P<closes>\})|(?P<ends>\Z))"
    % (_SPACE, _STRING, _STRING, _SPACE),
    re.DOTALL,
)
_BRACE = re.compile(rb'(?:[^{}"/]++|%b|/\*.*?\*/|//[^\n]*+|/)*+([{}])' % _STRING, re.DOTALL)
_START = re.compile(rb"(?:\xef\xbb\xbf)?%b(?=library\s*\()" % _SPACE, re.DOTALL)
_NOISE = re.compile(r'["\\]')


@dataclass
class Group:
    """`kind (name) { … }`. An attribute's text has no quotes, whichever way it was written."""

    kind: str
    name: str
    attributes: dict[str, str] = field(default_factory=dict)
    groups: list["Group"] = field(default_factory=list)

    def all(self, kind: str) -> list["Group"]:
        return [group for group in self.groups if group.kind == kind]


def parse(source: Source, skipped: re.Pattern[str]) -> list[Group]:
    """The file's libraries. Groups whose kind matches `skipped` are left out, to save time."""
    content = source.content
    if not (start := _START.match(content)):
        raise InputError(
            f"{source.name} is no cell library: expected Liberty text, which starts with "
            "`library (NAME) {`"
        )
    position, open_groups = start.end(), [Group("", "")]
    while found := _STATEMENT.match(content, position):
        position = found.end()
        if found["name"]:
            name, text = found["name"].decode(), found["value"] or found["arguments"]
            if found["opens"] and skipped.fullmatch(name):
                position = _after_groups(content, position, 1) or len(content)
                continue
            value = _NOISE.sub("", text.decode(errors="replace")).strip()
            if found["opens"]:
                open_groups[-1].groups.append(group := Group(name, value))
                open_groups.append(group)
            else:
                open_groups[-1].attributes[name] = value
        elif found["closes"] and len(open_groups) > 1:
            open_groups.pop()
        elif len(open_groups) == 1 and not found["closes"]:
            return open_groups[0].all("library")
        else:
            break
    if _after_groups(content, position, len(open_groups) - 1) is None:
        raise InputError(f"{source.name}: the library is cut off, or lacks a brace or a quote")
    position = len(content) - len(content[position:].lstrip(b"; \t\r\n")) - bool(found)
    raise InputError(
        f"{source.at(position)}: expected `NAME : VALUE;`, `NAME (…);` or `NAME (…) {{`"
    )


def _after_groups(content: bytes, position: int, depth: int) -> int | None:
    """Where that many open groups have closed, if they do."""
    while depth and (brace := _BRACE.match(content, position)):
        position, depth = brace.end(), depth + (1 if brace[1] == b"{" else -1)
    return None if depth else position
