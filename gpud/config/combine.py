"""Puts together the tables that apply to one node, and finds those that contradict each other."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from gpud.config.problems import Path, Report
from gpud.config.validation import heading, validate
from gpud.core.spec import Entry
from gpud.core.store import RUNTIME_FOLDER, SYSTEM_FOLDER
from gpud.system.systemd.dropins import UNIT_FOLDER
from gpud.system.systemd.spec import OWN_UNITS


@dataclass(frozen=True, eq=False)
class Placed:
    """A table, with where it stands and the nodes it is for."""

    model: type[Entry]
    table: dict[str, Any]
    path: Path
    nodes: frozenset[str] | None
    """None for every node."""
    entry: Entry | None
    """None for a part of a single section, which means something only once merged."""


class Conflict(NamedTuple):
    first: Placed
    second: Placed
    subject: str


class Combiner:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._merged: dict[tuple[Placed, ...], Entry | None] = {}
        self._own = _own_paths(report.file)
        self._refused: set[tuple[Placed, str]] = set()

    def combine(self, tables: Sequence[Placed]) -> tuple[tuple[Entry, ...], list[Conflict]]:
        entries = [(placed, placed.entry) for placed in tables if placed.entry]
        conflicts: list[Conflict] = []
        parts = defaultdict(list)
        for placed in tables:
            if placed.model.single:
                parts[placed.model].append(placed)
        for same in parts.values():
            clashes = list(_same_keys(same))
            conflicts += clashes
            if not clashes and (merged := self._merge(tuple(same))):
                entries.append((same[0], merged))
        conflicts += [*_same_claims(entries), *self._claims_on_edited_paths(entries)]
        return tuple(entry for _, entry in entries), conflicts

    def _claims_on_edited_paths(
        self, entries: Sequence[tuple[Placed, Entry]]
    ) -> Iterator[Conflict]:
        """One on a path that gpud keeps for itself has no rival entry, so it is reported here."""
        editors = {path: placed for placed, entry in entries for path in entry.edits()}
        for placed, entry in entries:
            for claim in entry.claims():
                path = claim
                while path.startswith("/"):
                    if editors.get(path, placed) is not placed:
                        yield Conflict(editors[path], placed, claim)
                    if path in self._own and (placed, claim) not in self._refused:
                        self._refused.add((placed, claim))
                        self._report.error(
                            placed.path,
                            f"this {heading(placed.model)} claims {claim}, but {path} is "
                            f"{self._own[path]}; remove the entry, or name another path",
                        )
                    path = path.rpartition("/")[0]

    def _merge(self, parts: tuple[Placed, ...]) -> Entry | None:
        if parts not in self._merged:
            table: dict[str, Any] = {}
            for part in parts:
                table = _union(table, part.table)
            self._merged[parts] = validate(parts[0].model, table, parts[0].path, self._report)
        return self._merged[parts]


def _own_paths(file: str) -> dict[str, str]:
    own = dict.fromkeys((SYSTEM_FOLDER, RUNTIME_FOLDER), "where gpud keeps its state")
    for unit in OWN_UNITS:
        for folder in (UNIT_FOLDER, f"{UNIT_FOLDER}/multi-user.target.wants"):
            own[f"{folder}/{unit}"] = "written by `gpud install`"
    return {**own, os.path.abspath(file): "this very file"}


def _union(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    both = {key: _union(first[key], second[key]) for key in first.keys() & second.keys()}
    return {**first, **second, **both}


def _leaves(table: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key


def _same_keys(parts: Sequence[Placed]) -> Iterator[Conflict]:
    owners: dict[str, Placed] = {}
    for part in parts:
        for key in _leaves(part.table):
            if owners.setdefault(key.lower(), part) is not part:
                yield Conflict(owners[key.lower()], part, f"`{key}`")


def _same_claims(entries: Sequence[tuple[Placed, Entry]]) -> Iterator[Conflict]:
    owners: dict[str, Placed] = {}
    rivals: dict[type[Entry], list[tuple[Placed, Entry]]] = defaultdict(list)
    for placed, entry in entries:
        taken = [
            claim for claim in entry.claims() if owners.setdefault(claim, placed) is not placed
        ]
        if taken:
            yield Conflict(owners[taken[0]], placed, taken[0])
        elif type(entry).contested is not Entry.contested:
            for earlier, rival in rivals[type(entry)]:
                if subject := rival.contested(entry):
                    yield Conflict(earlier, placed, subject)
                    break
            else:
                rivals[type(entry)].append((placed, entry))
