"""Drafts as the text of cluster.toml."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping

import tomlkit

from gpud.config.validation import heading
from gpud.core.drafts import Draft

_WIDTH = 100


def comment(text: str) -> list[str]:
    # Text from the node or from another file must not end the comment.
    tame = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    lines = textwrap.wrap(tame, _WIDTH - 2, break_long_words=False, break_on_hyphens=False)
    return [f"# {line}" for line in lines]


def table(draft: Draft, nodes: str | None, *, repeated: bool = False) -> list[str]:
    """`repeated`: the file has this section already."""
    header = f"[[{draft.model.section}]]" if repeated else heading(draft.model)
    lines = [header, *_pairs({"nodes": nodes, **draft.keys} if nodes else draft.keys)]
    if not draft.obstacle:
        return [*comment(draft.remark), *lines]
    return [*comment(draft.remark), *comment(draft.obstacle), *(f"# {line}" for line in lines)]


def _pairs(keys: Mapping[str, object], prefix: str = "") -> Iterator[str]:
    for name, value in keys.items():
        key = prefix + tomlkit.key(name).as_string()
        line = f"{key} = {_inline(value)}"
        if isinstance(value, dict) and any(isinstance(each, dict) for each in value.values()):
            yield from _pairs(value, f"{key}.")
        elif isinstance(value, list) and len(line) > _WIDTH:
            yield from (f"{key} = [", *(f"    {_inline(each)}," for each in value), "]")
        else:
            yield line


def _inline(value: object) -> str:
    if isinstance(value, dict):
        pairs = [f"{tomlkit.key(key).as_string()} = {_inline(value[key])}" for key in value]
        return f"{{ {', '.join(pairs)} }}" if pairs else "{}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    assert isinstance(value, str | int)
    return tomlkit.item(value).as_string()
