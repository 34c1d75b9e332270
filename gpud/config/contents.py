"""The text of a `[[file]]` on one node: from `content` or `source`, and perhaps a template."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from gpud.config import hostlists
from gpud.config.combine import ANY_OTHER_NODE, Placed, Share
from gpud.config.problems import ConfigError, Problem
from gpud.config.tree import Tree
from gpud.config.variables import Vars
from gpud.core.spec import Entry
from gpud.host.base import as_text
from gpud.host.errors import DeadlineError, HostError
from gpud.kinds.os.file.spec import FileEntry

if TYPE_CHECKING:
    from gpud.config.templates import Failure

# What `node` is, where no node that gets a template is named.
_SOME_NODE = "node01"


def check_templates(tables: Iterable[Placed], shares: Iterable[Share], tree: Tree) -> None:
    """Reports how they fail for the named nodes. The texts would be too many to keep."""
    audiences: dict[Placed, list[Any]] = {each: [] for each in tables if _is_template(each.entry)}
    if not audiences:
        return
    from gpud.config import templates

    for placed in audiences:
        if "{{" in str(placed.table["path"]):
            cure = "write an entry for each path, with `nodes`"
            tree.report.error((*placed.path, "path"), f"[[file]] path: it is not expanded; {cure}")
    unnamed = {}
    for share in shares:
        values = _values(share)
        named = templates.Audience([n for n in share.nodes if n != ANY_OTHER_NODE], values)
        for placed in filter(audiences.__contains__, share.tables):
            if named.nodes:
                audiences[placed].append(named)
            else:
                unnamed[placed] = [templates.Audience([_SOME_NODE], values)]
    jobs = [(_text(each, tree), to or unnamed.get(each, [])) for each, to in audiences.items()]
    try:
        found = templates.check(jobs)
    except HostError as error:
        raise _unfinished(error, tree) from None
    for (placed, is_named), failures in zip(audiences.items(), found, strict=True):
        for failure, nodes in failures.items():
            if is_named or not failure.by_name:
                tree.report.add(_problem(placed, failure, nodes if is_named else [], tree))


def finished(share: Share, node: str, tree: Tree) -> list[tuple[Placed, Entry]]:
    """The node's entries, with each file's final text as its `content`. Raises ConfigError."""
    entries = [(placed, entry) for placed, entry in share.entries if not isinstance(entry, Vars)]
    texts = _rendered([placed for placed, e in entries if _is_template(e)], node, share, tree)
    for index, (placed, entry) in enumerate(entries):
        if isinstance(entry, FileEntry) and (entry.template or entry.source is not None):
            text = texts[placed] if entry.template else _text(placed, tree)
            entries[index] = placed, entry.with_content(text)
    return entries


def _rendered(tables: list[Placed], node: str, share: Share, tree: Tree) -> dict[Placed, str]:
    if not tables:
        return {}
    from gpud.config import templates

    try:
        outcomes = templates.render([_text(each, tree) for each in tables], node, _values(share))
    except HostError as error:
        raise _unfinished(error, tree) from None
    texts = {}
    for placed, outcome in zip(tables, outcomes, strict=True):
        if not isinstance(outcome, str):
            raise ConfigError([_problem(placed, outcome, [node], tree)])
        texts[placed] = outcome
    return texts


def _is_template(entry: Entry | None) -> bool:
    return isinstance(entry, FileEntry) and entry.template and entry.has_text


def _values(share: Share) -> Mapping[str, Any]:
    given = [entry.values for _, entry in share.entries if isinstance(entry, Vars)]
    return {name: value for values in given for name, value in values.items()}


def _text(placed: Placed, tree: Tree) -> str:
    if placed.path in tree.sources:
        return as_text(tree.sources[placed.path].data)
    return str(placed.table["content"])


def _problem(placed: Placed, failure: Failure, nodes: Sequence[str], tree: Tree) -> Problem:
    message = f"on {hostlists.fold(nodes)}, {failure.message}" if nodes else failure.message
    if placed.path in tree.sources:
        subject = f"template of the [[file]] at {tree.report.where(placed.path)}"
        return Problem(tree.sources[placed.path].file, failure.line, f"{subject}: {message}")
    place = (*placed.path, "content")
    return tree.report.problem(place, f"[[file]] template: {message}", failure.line or 1)


def _unfinished(error: HostError, tree: Tree) -> ConfigError:
    message = error.with_fix
    if isinstance(error, DeadlineError):
        message = "the templates take too long in all; shorten their loops, or narrow their `nodes`"
    return ConfigError([Problem(tree.home.file, None, message)])
