"""Adding tables to a cluster.toml, and leaving the rest of it as its owner wrote it.

tomlkit edits single lines only: given the whole file, it would gather the repeats of a section in
one place.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from gpud.adopt import rendering
from gpud.config import bundle, cluster, document, hostlists
from gpud.config.problems import ConfigError, Path, Problem
from gpud.config.tree import Tree
from gpud.config.validation import heading
from gpud.core.drafts import Draft
from gpud.core.spec import listed, lower_keys


class EditedFile:
    """A valid file. What would make it invalid raises ConfigError."""

    def __init__(self, source: bytes, file: str) -> None:
        """Of a revision with several files, only the main one is edited."""
        self.cluster = cluster.parse(source, file)
        self._files = bundle.unpack(source)
        self.source = self._files[bundle.MAIN]
        if b"\0" in self.source:
            raise ConfigError([Problem(file, None, "this is not UTF-8; save it as UTF-8")])
        top, self._places = document.parse(self.source, file)
        self._top = lower_keys(top)
        self._included = [*map(lower_keys, Tree(source, file).documents[1:])]
        self._lists = hostlists.Hostlists({k: sorted(v) for k, v in self.cluster.groups.items()})
        self._lines = tuple(self.source.splitlines(keepends=True))

    @classmethod
    def blank(cls, file: str, title: str) -> EditedFile:
        lines = [*rendering.comment(title), f"version = {cluster.VERSION}", ""]
        return cls("\n".join(lines).encode(), file)

    def nodes_in(self, hostlist: str) -> frozenset[str]:
        """Raises ValueError."""
        return self._lists.resolve(hostlist)

    def with_table(self, draft: Draft, nodes: str | None) -> EditedFile:
        """A table that says the same for other nodes is extended instead of repeated."""
        section = draft.model.section
        wanted = self.nodes_in(nodes) if nodes else None
        twins = _twins(draft, self._top)
        said = [given for top in (self._top, *self._included) for _, given in _twins(draft, top)]
        if None in said:
            return self
        covered = frozenset().union(*map(self._lists.resolve, said))
        if wanted and wanted <= covered:
            return self
        if wanted and wanted & covered:
            nodes = hostlists.fold(wanted - covered)
        try:
            for path, given in twins:
                if wanted and (widened := self._widened(path, given, wanted - covered)):
                    return widened
            lines = rendering.table(draft, nodes, repeated=section in self._top)
            return self._followed_by(self._repeatable(section), lines)
        except ConfigError as error:
            raise ConfigError(map(self._about_the_new_table, error.problems)) from None

    def with_comment(self, lines: Sequence[str]) -> EditedFile:
        return self._followed_by(self._lines, lines)

    def _reread(self, lines: Sequence[bytes]) -> EditedFile:
        return EditedFile(
            bundle.pack({**self._files, bundle.MAIN: b"".join(lines)}), self.cluster.file
        )

    def _about_the_new_table(self, problem: Problem) -> Problem:
        """Its line is in a text that will not be written."""
        file, line, message = problem
        if file != self.cluster.file:
            rival = rf"and the (\S+) at {re.escape(self.cluster.file)}:\d+ both"
            return Problem(file, line, re.sub(rival, r"and the new \1 both", message))
        for model in cluster.SECTIONS.values():
            if message.startswith((f"this {heading(model)}", heading(model))):
                return Problem(file, None, f"the new {message.removeprefix('this ')}")
        return problem

    def _widened(self, path: Path, given: object, more: frozenset[str]) -> EditedFile | None:
        # Groups and differences are the owner's way of thinking, and are not rewritten.
        if not isinstance(given, str) or re.search("[@!&]", given):
            return None
        lines, row = [*self._lines], self._places.line((*path, "nodes")) - 1
        try:
            line = tomlkit.parse(lines[row].decode())
        except TOMLKitError:
            return None
        if [key.lower() for key in line] != ["nodes"]:
            return None
        line[next(iter(line))] = hostlists.fold(self.nodes_in(given) | more)
        lines[row] = line.as_string().encode()
        return self._reread(lines)

    def _repeatable(self, section: str) -> list[bytes]:
        """The lines, with `[section]` as `[[section]]`, which means the same."""
        lines = [*self._lines]
        if section not in self._top:
            return lines
        row = self._places.line((section,)) - 1
        found = re.match(rb"(?is)(\s*)\[?\[(\s*%b\s*)\]\]?(.*)" % section.encode(), lines[row])
        if found is None or found[2].strip() != section.encode():
            cure = f"start it with the line [[{section}]], so that tables can be added to it"
            raise ConfigError([Problem(self.cluster.file, row + 1, f"`{section}`: {cure}")])
        lines[row] = b"%b[[%b]]%b" % found.groups()
        return lines

    def _followed_by(self, lines: Sequence[bytes], added: Sequence[str]) -> EditedFile:
        ending = b"\r\n" if lines[0].endswith(b"\r\n") else b"\n"
        gap = [] if lines[-1].endswith(b"\n") else [b""]
        if lines[-1].strip():
            gap.append(b"")
        # A name that is not UTF-8 cannot be written in TOML. The plan then shows the difference.
        new = [*gap, *(line.encode(errors="replace") for line in added)]
        return self._reread([*lines, *(line + ending for line in new)])


def _meaning(draft: Draft, table: dict[str, Any]) -> dict[str, Any] | None:
    try:
        return vars(draft.model.model_validate(table))
    except ValueError:
        return None


def _twins(draft: Draft, top: dict[str, Any]) -> list[tuple[Path, object]]:
    """Where one file's tables with the draft's meaning stand, and their `nodes`."""
    section = draft.model.section
    value = top.get(section, [])
    meaning = _meaning(draft, dict(draft.keys))
    found: list[tuple[Path, object]] = []
    for index, item in enumerate(listed(value)):
        table = lower_keys(item)
        nodes = table.pop("nodes", None)
        if meaning is not None and _meaning(draft, table) == meaning:
            found.append(((section, index) if isinstance(value, list) else (section,), nodes))
    return found
