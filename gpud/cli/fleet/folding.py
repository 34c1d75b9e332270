"""Which nodes say the same, apart from their own names."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from gpud.config import hostlists
from gpud.core.addresses import short_name
from gpud.core.figures import Line

Lines = tuple[Line, ...]
# Users' text may hold the word NODE, and must not be taken for a name.
OWN_NAME = "\0NODE\0"


def grouped(bodies: Mapping[str, Lines]) -> Iterator[tuple[list[str], Lines]]:
    """Each group's nodes, with its lines. Where they differ, NODE stands for the node's name."""
    # A line that several nodes have, as in /etc/hosts, is not about the one that it names.
    nodes_with = Counter(line for lines in bodies.values() for line in {*map(_unpadded, lines)})
    groups: dict[Lines, dict[str, Lines]] = defaultdict(dict)
    for name, lines in bodies.items():
        nameless = tuple(
            line if nodes_with[_unpadded(line)] > 1 else _nameless(line, name) for line in lines
        )
        groups[tuple(map(_unpadded, nameless))][name] = nameless
    for members in groups.values():
        names = list(members)
        if len(names) == 1:
            yield names, bodies[names[0]]
        else:
            hostlist = hostlists.fold(names)
            yield names, tuple(_named(line, hostlist) for line in members[names[0]])


def renamed(text: str, name: str, by: str) -> str:
    short = short_name(name)
    if short not in text:
        return text
    # A diff's mark stands right before a name at the start of a line.
    before = r"(?<!\w)(?<!\w-)"
    return re.sub(rf"{before}(?:{re.escape(name)}|{re.escape(short)})(?![\w-])", by, text)


def _unpadded(line: Line) -> Line:
    """Columns are wider where a name is longer."""
    padded, last = line[:-1], line[-1:]
    return (*(span._replace(text=span.text.rstrip() or span.text) for span in padded), *last)


def _nameless(line: Line, name: str) -> Line:
    return tuple(span._replace(text=renamed(span.text, name, OWN_NAME)) for span in line)


def _named(line: Line, hostlist: str) -> Line:
    def named(text: str) -> str:
        text = text.replace(f'nodes = "{OWN_NAME}"', f'nodes = "{hostlist}"')
        return text.replace(OWN_NAME, "NODE")

    return tuple(span._replace(text=named(span.text)) for span in line)
