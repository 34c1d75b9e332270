"""The lines of slurm.conf and gres.conf, which share one syntax."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from gpud.host.base import Host
from gpud.host.errors import HostError
from gpud.kinds.slurm.installation import DEADLINE

_MOST_INCLUDES = 4


@dataclass(frozen=True)
class Line:
    text: str
    keys: Mapping[str, str]
    """In lower case."""
    included: bool = False
    """It stands in another file, which this one includes."""

    @property
    def nodes(self) -> Sequence[str]:
        return expand(self.keys.get("nodename", ""))


def read_lines(host: Host, path: str) -> list[Line]:
    """Each `Include` is followed by the lines that it brings in. A missing file has none."""
    return host.isolated(path, DEADLINE, partial(_read, host, path, 0))


def _read(host: Host, path: str, depth: int) -> list[Line]:
    lines = []
    for line in _parse(host.read_text(path) or ""):
        lines.append(line)
        included = re.match(r"(?i)\s*include\s+(\S+)", line.text)
        if included and depth < _MOST_INCLUDES:
            inner = _read(host, posixpath.join(posixpath.dirname(path), included[1]), depth + 1)
            lines += [replace(each, included=True) for each in inner]
    return lines


def _parse(text: str) -> Iterator[Line]:
    for line in re.findall(r"(?:\\\n|[^\n])*\n|.+", text):
        code = line.replace("\\\n", "").partition("#")[0]
        pairs = re.findall(r'(\w+)\s*=\s*("[^"]*"|\S+)', code)
        yield Line(line, {key.lower(): value.strip('"') for key, value in pairs})


def expand(hostlist: str) -> list[str]:
    """Slurm writes lists of files as it does lists of nodes, and keeps their order."""
    names: list[str] = []
    for item in re.findall(r"(?:\[[^\]]*\]|[^,])+", hostlist):
        names += _expand_brackets(item) if "[" in item else [item]
    return names


def _expand_brackets(item: str) -> list[str]:
    from ClusterShell.RangeSet import RangeSet, RangeSetException

    found = re.fullmatch(r"([^\[]*)\[([^\]]+)\](.*)", item)
    broken = HostError(f"a file of Slurm has a broken list: {item}", "correct that line")
    if found is None:
        raise broken
    try:
        numbers = [each for part in found[2].split(",") for each in RangeSet(part).striter()]
    except RangeSetException as error:
        raise broken from error
    tails = _expand_brackets(found[3]) if "[" in found[3] else [found[3]]
    return [f"{found[1]}{number}{tail}" for number in numbers for tail in tails]
