"""--only, --skip and --allow."""

from __future__ import annotations

import re
from collections.abc import Iterable

from gpud.cli.exits import UsageError
from gpud.core.addresses import kind_of, unfold
from gpud.core.steps import CONSENTS
from gpud.registry import REGISTRY


def selectors(given: Iterable[str]) -> frozenset[str]:
    kinds = [kind.name for kind in REGISTRY.kinds if kind.sections]
    found = []
    for selector in (part.strip() for text in given for part in re.split(r",(?![^\[]*\])", text)):
        kind = kind_of(selector)
        if kind.lower() not in kinds or not re.fullmatch(r"\w+(\[.+\])?", selector):
            raise UsageError(
                f'"{selector}" selects nothing; write a kind ({", ".join(kinds)}) or an address '
                "like 'mig[0]'"
            )
        found += unfold(kind.lower() + selector[len(kind) :])
    return frozenset(found)


def consents(given: Iterable[str]) -> frozenset[str]:
    words = frozenset(word.strip().lower() for text in given for word in text.split(","))
    if unknown := sorted(words - CONSENTS.keys()):
        raise UsageError(f'"{unknown[0]}" is no consent; choose from {", ".join(CONSENTS)}')
    return words
