"""A whole cluster.toml, checked for every node that it names."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from gpud.config import document
from gpud.config.combine import ANY_OTHER_NODE, Placed, combine
from gpud.config.hostlists import BrokenGroupError, Hostlists
from gpud.config.policy import Policy
from gpud.config.problems import ConfigError, Path, Problem, Report
from gpud.config.validation import heading, validate
from gpud.core.context import Desired
from gpud.core.spec import Entry, listed, lower_keys, nearest, shown
from gpud.host.base import Host
from gpud.host.errors import HostError
from gpud.registry import REGISTRY

VERSION = 1
_MODELS: list[type[Entry]] = [
    Policy,
    *(model for kind in REGISTRY.kinds for model in kind.sections),
]
SECTIONS = {model.section: model for model in _MODELS}
_READ_DEADLINE = 10.0


@dataclass(frozen=True)
class Cluster:
    file: str
    source: bytes
    entry_count: int
    warnings: tuple[Problem, ...]
    by_node: Mapping[str, tuple[Entry, ...]]
    groups: Mapping[str, frozenset[str]]

    @property
    def revision(self) -> str:
        return revision_of(self.source)

    @property
    def nodes(self) -> list[str]:
        return sorted(node for node in self.by_node if node != ANY_OTHER_NODE)

    def entries_for(self, node: str) -> tuple[Entry, ...]:
        return self.by_node.get(node, self.by_node[ANY_OTHER_NODE])

    def is_idle(self, node: str) -> bool:
        return all(isinstance(entry, Policy) for entry in self.entries_for(node))

    def desired(self, node: str) -> Desired:
        warnings = [*map(str, self.warnings)]
        if self.is_idle(node):
            warnings.append(
                f"nothing in {self.file} applies to {node}; check `nodes`, or pass --node"
            )
        return Desired(node, self.entries_for(node), self.revision, tuple(warnings))


def revision_of(source: bytes) -> str:
    return hashlib.sha256(source).hexdigest()[:12]


def read_source(host: Host, file: str) -> bytes | None:
    """None if there is no such file."""
    try:
        return host.isolated(file, _READ_DEADLINE, lambda: host.read(file, document.MOST_BYTES + 1))
    except HostError as error:
        raise ConfigError([Problem(file, None, error.with_fix)]) from error


def load(host: Host, file: str) -> Cluster:
    source = read_source(host, file)
    if source is None:
        cure = "write one (see cluster.toml.example), or name another with -c"
        raise ConfigError([Problem(file, None, f"there is no such file; {cure}")])
    return parse(source, file)


def parse(source: bytes, file: str) -> Cluster:
    raw, report = document.parse(source, file)
    top = _lowered(raw, (), report)
    _check_version(top.pop("version", None), report)
    lists = _groups(top.pop("groups", {}), report)
    tables = [placed for name in top for placed in _section(name, top[name], lists, report)]
    by_node = combine(tables, lists.named, report)
    if report.errors:
        raise ConfigError(report.errors)
    warnings = tuple(dict.fromkeys(report.warnings))
    return Cluster(file, source, len(tables), warnings, by_node, lists.groups)


def _lowered(table: dict[str, Any], path: Path, report: Report) -> dict[str, Any]:
    try:
        return lower_keys(table)
    except ValueError as error:
        report.error(path, str(error))
        return {key.lower(): value for key, value in table.items()}


def _check_version(version: object, report: Report) -> None:
    if version is None:
        report.error((), f"`version` is missing; start the file with `version = {VERSION}`")
    elif str(version).strip() not in (str(VERSION), f"{VERSION}.0"):
        message = f"this gpud reads version {VERSION}, not {shown(version)}"
        report.error(("version",), f"{message}; correct it, or upgrade gpud")


def _groups(table: object, report: Report) -> Hostlists:
    if not isinstance(table, dict):
        report.error(("groups",), 'write [groups] once, with lines like train = "dgx[01-08]"')
        return Hostlists({})
    groups = _lowered(table, ("groups",), report)
    lists = Hostlists(groups)
    for name in groups:
        with _reporting(lists, ("groups", name), f"[groups] {name}", report):
            lists.group(name)
    return lists


def _section(name: str, value: object, lists: Hostlists, report: Report) -> Iterator[Placed]:
    model = SECTIONS.get(name)
    if model is None:
        guess = nearest(name, ["version", "groups", *SECTIONS])
        built = ", ".join(["groups", *SECTIONS])
        cure = f"did you mean `{guess}`?" if guess else f"the sections are {built}"
        report.error((name,), f"there is no section or top-level key `{name}`; {cure}")
        return
    for index, item in enumerate(listed(value)):
        path: Path = (name, index) if isinstance(value, list) else (name,)
        if not isinstance(item, dict):
            cure = f"write {heading(model)} on a line of its own"
            report.error(path, f"`{name}` is a section; {cure}")
            continue
        errors_before = len(report.errors)
        table = _lowered(item, path, report)
        nodes = _take_nodes(model, table, path, lists, report)
        entry = validate(model, table, path, report, partial=model.single)
        if model.single and len(report.errors) == errors_before:
            yield Placed(model, table, path, nodes, None)
        elif entry and not model.single:
            yield Placed(model, table, path, nodes, entry)


def _take_nodes(
    model: type[Entry], table: dict[str, Any], path: Path, lists: Hostlists, report: Report
) -> frozenset[str] | None:
    """Takes `nodes` out of the table, and turns its other hostlists into lists of names."""
    nodes: frozenset[str] | None = frozenset()
    with _reporting(lists, (*path, "nodes"), f"{heading(model)} nodes", report):
        nodes = lists.resolve(table.pop("nodes")) if "nodes" in table else None
    if nodes == frozenset():
        report.warn((*path, "nodes"), f"{heading(model)} nodes: this comes to no node at all")
    for key in [key for key in model.node_keys if key in table]:
        with _reporting(lists, (*path, key), f"{heading(model)} {key}", report):
            table[key] = sorted(lists.resolve(table.pop(key)))
            if nodes and nodes.isdisjoint(table[key]):
                raise ValueError("this entry is not for that node; add it to `nodes`")
    return nodes


@contextmanager
def _reporting(lists: Hostlists, path: Path, subject: str, report: Report) -> Iterator[None]:
    """Reports the error and the doubts of the hostlist that is resolved within."""
    try:
        yield
    except BrokenGroupError:
        pass
    except ValueError as error:
        report.error(path, f"{subject}: {error}")
    while lists.doubts:
        report.warn(path, lists.doubts.pop(0))
