"""A whole cluster.toml, checked for every node that it names."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from gpud.config import document, hostlists
from gpud.config.across import check_across
from gpud.config.combine import Combiner, Conflict, Placed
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
_ANY_OTHER_NODE = ""


@dataclass(frozen=True)
class Cluster:
    file: str
    source: bytes
    entry_count: int
    warnings: tuple[Problem, ...]
    by_node: Mapping[str, tuple[Entry, ...]]
    groups: Mapping[str, frozenset[str]] = field(default_factory=dict)

    @property
    def revision(self) -> str:
        return revision_of(self.source)

    @property
    def nodes(self) -> list[str]:
        return sorted(node for node in self.by_node if node != _ANY_OTHER_NODE)

    def entries_for(self, node: str) -> tuple[Entry, ...]:
        return self.by_node.get(node, self.by_node[_ANY_OTHER_NODE])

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
    by_node = _by_node(tables, lists.named, report)
    if not report.errors:
        check_across(tables, by_node, _ANY_OTHER_NODE, report)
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
        try:
            lists.group(name)
        except BrokenGroupError:
            continue
        except ValueError as error:
            report.error(("groups", name), f"[groups] {name}: {error}")
        _warn_of_doubts(lists, ("groups", name), report)
    return lists


def _section(name: str, value: object, lists: Hostlists, report: Report) -> Iterator[Placed]:
    model = SECTIONS.get(name)
    if model is None:
        report.error((name,), _unknown_section(name))
        return
    for index, item in enumerate(listed(value)):
        path: Path = (name, index) if isinstance(value, list) else (name,)
        if not isinstance(item, dict):
            report.error(
                path, f"`{name}` is a section; write {heading(model)} on a line of its own"
            )
            continue
        errors_before = len(report.errors)
        table = _lowered(item, path, report)
        nodes: frozenset[str] | None = frozenset()
        try:
            nodes = lists.resolve(table.pop("nodes")) if "nodes" in table else None
        except BrokenGroupError:
            pass
        except ValueError as error:
            report.error((*path, "nodes"), f"{heading(model)} nodes: {error}")
        _warn_of_doubts(lists, (*path, "nodes"), report)
        if nodes == frozenset():
            report.warn((*path, "nodes"), f"{heading(model)} nodes: this comes to no node at all")
        _resolve_node_keys(model, table, nodes, lists, path, report)
        entry = validate(model, table, path, report, partial=model.single)
        if model.single and len(report.errors) == errors_before:
            yield Placed(model, table, path, nodes, None)
        elif entry and not model.single:
            yield Placed(model, table, path, nodes, entry)


def _resolve_node_keys(
    model: type[Entry],
    table: dict[str, Any],
    nodes: frozenset[str] | None,
    lists: Hostlists,
    path: Path,
    report: Report,
) -> None:
    for key in [key for key in model.node_keys if key in table]:
        try:
            table[key] = sorted(lists.resolve(table.pop(key)))
            if nodes and nodes.isdisjoint(table[key]):
                raise ValueError("this entry is not for that node; add it to `nodes`")
        except BrokenGroupError:
            pass
        except ValueError as error:
            report.error((*path, key), f"{heading(model)} {key}: {error}")
        _warn_of_doubts(lists, (*path, key), report)


def _warn_of_doubts(lists: Hostlists, path: Path, report: Report) -> None:
    while lists.doubts:
        report.warn(path, lists.doubts.pop(0))


def _unknown_section(name: str) -> str:
    built = ", ".join(["groups", *SECTIONS])
    guess = nearest(name, ["version", "groups", *SECTIONS])
    cure = f"did you mean `{guess}`?" if guess else f"the sections are {built}"
    return f"there is no section or top-level key `{name}`; {cure}"


def _by_node(tables: list[Placed], named: set[str], report: Report) -> dict[str, tuple[Entry, ...]]:
    everywhere = [placed for placed in tables if placed.nodes is None]
    by_hostlist = defaultdict(list)
    for placed in tables:
        if placed.nodes:
            by_hostlist[placed.nodes].append(placed)
    # Nodes in the same hostlists are checked once, together.
    membership: dict[str, list[frozenset[str]]] = {node: [] for node in (_ANY_OTHER_NODE, *named)}
    for nodes in by_hostlist:
        for node in nodes:
            membership[node].append(nodes)
    alike = defaultdict(list)
    for node, within in membership.items():
        alike[tuple(within)].append(node)

    combiner = Combiner(report)
    by_node: dict[str, tuple[Entry, ...]] = {}
    conflicts: dict[Conflict, list[str]] = defaultdict(list)
    for shared, group in alike.items():
        own = [placed for nodes in shared for placed in by_hostlist[nodes]]
        entries, found = combiner.combine(sorted([*everywhere, *own], key=lambda p: str(p.path)))
        by_node.update(dict.fromkeys(group, entries))
        for conflict in found:
            conflicts[conflict] += group
    for conflict, group in conflicts.items():
        _report_conflict(conflict, group, report)
    return by_node


def _report_conflict(conflict: Conflict, nodes: list[str], report: Report) -> None:
    first, second = sorted(conflict[:2], key=lambda placed: report.line(placed.path))
    where = "every node" if _ANY_OTHER_NODE in nodes else hostlists.fold(nodes)
    report.error(
        second.path,
        f"this {heading(second.model)} and the {heading(first.model)} at "
        f"{report.file}:{report.line(first.path)} both claim {conflict.subject} on {where}; "
        'neither takes precedence, so narrow one (`nodes` can subtract: "@train!dgx03")',
    )
