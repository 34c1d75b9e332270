"""Rules that span a node's entries, or the whole cluster."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpud.config import hostlists
from gpud.config.combine import Placed
from gpud.config.problems import Report
from gpud.config.validation import heading
from gpud.core.spec import Entry, Exclusive, Finding


class _Claim(NamedTuple):
    exclusive: Exclusive
    placed: Placed
    nodes: list[str]


def check_across(
    tables: Sequence[Placed],
    by_node: Mapping[str, tuple[Entry, ...]],
    any_other_node: str,
    report: Report,
) -> None:
    def named(nodes: Sequence[str]) -> str:
        return "every node" if any_other_node in nodes else hostlists.fold(nodes)

    concerned = {id(placed.entry): placed for placed in tables if _has_such_rules(placed.model)}
    alike = defaultdict(list)
    for node, entries in by_node.items():
        alike[id(entries)].append(node)
    findings: dict[tuple[Placed, Finding], list[str]] = defaultdict(list)
    claims = defaultdict(list)
    for nodes in alike.values() if concerned else ():
        entries = by_node[nodes[0]]
        for entry in (entry for entry in entries if id(entry) in concerned):
            for finding in entry.findings_beside(entries):
                findings[concerned[id(entry)], finding] += nodes
            for exclusive in entry.exclusives(entries):
                claims[exclusive.subject].append(_Claim(exclusive, concerned[id(entry)], nodes))
    for (placed, (key, message, fatal)), nodes in findings.items():
        text = f"{heading(placed.model)} {key}: on {named(nodes)}, {message}"
        (report.error if fatal else report.warn)((*placed.path, key), text)
    for same in claims.values():
        variants = {claim.exclusive.variant for claim in same}
        for variant in {None} if None in variants else variants:
            rivals = [each for each in same if variant in (None, each.exclusive.variant)]
            nodes = sorted({node for claim in rivals for node in claim.nodes})
            if len(nodes) > 1 or any_other_node in nodes:
                exclusive, placed, _ = rivals[-1]
                report.error(
                    placed.path,
                    f"{heading(placed.model)} gives {exclusive.subject} to {named(nodes)}, "
                    f"{exclusive.danger}; name exactly one node with `nodes`",
                )


def _has_such_rules(model: type[Entry]) -> bool:
    inherited = Entry.findings_beside, Entry.exclusives
    return not model.single and (model.findings_beside, model.exclusives) != inherited
