"""`[[package]]`, and the entries that need a package's program."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from gpud.core.spec import TEXTS, Entry, Finding, Flag, Keyword, listed, shown

# A name that ends in a hyphen would tell apt to remove it.
_WORD = re.compile(
    r"(?P<name>[A-Za-z0-9][\w+.-]{0,127}(?<![-.])(:[a-z0-9]+)?)(=(?P<version>\d[\w.+~^:*-]{0,127}))?",
    re.ASCII,
)


def _names(value: object) -> tuple[str, ...]:
    words = []
    for item in listed(value):
        if not isinstance(item, str):
            raise ValueError(f'{shown(item)} is not the name of a package, like "nfs-common"')
        words += (
            "=".join(map(str.strip, item.replace("==", "=").split("="))).replace(",", " ").split()
        )
    for word in words:
        if word.endswith((".deb", ".rpm")):
            raise ValueError(
                f"{shown(word)} is a file; put it in a repository, and name the package"
            )
        if not _WORD.fullmatch(word):
            raise ValueError(
                f'{shown(word)} is not a package; write it like "htop" or "open-iscsi=2.1.8-1"'
            )
    if not words:
        raise ValueError('name at least one package, like names = ["htop"]')
    return tuple(dict.fromkeys(words))


class PackageEntry(Entry):
    """System packages, through apt or dnf. All of a node's entries make one transaction."""

    section = "package"

    names: Annotated[tuple[str, ...], BeforeValidator(_names), TEXTS] = Field(
        description='Each is like "htop", "htop=3.2.2-2" or "htop=3.2.*"'
    )
    hold: Flag = Field(default=False, description="Hold them against upgrades")
    state: Annotated[Literal["present", "absent"], Keyword] = Field(
        default="present", description='"absent" removes them; their configuration files stay'
    )

    @property
    def versions(self) -> dict[str, str | None]:
        parts = (word.partition("=") for word in self.names)
        return {name: version or None for name, _, version in parts}

    def findings(self) -> Iterator[Finding]:
        for name, count in Counter(word.partition("=")[0] for word in self.names).items():
            if count > 1:
                yield Finding("names", f"{name} is named with two versions; keep one")
        if self.state == "absent" and any(self.versions.values()):
            yield Finding("names", "what is absent has no version; remove the part from `=` on")
        if self.state == "absent" and self.hold:
            yield Finding("hold", "what is absent cannot be held; remove `hold`")

    def claims(self) -> list[str]:
        return [f"the package {name}" for name in self.versions]


class ToolUser(Entry):
    """An entry whose kind runs a program that gpud can install."""

    def tool(self) -> tuple[str, str] | None:
        """Its resource, and the tool's key in `tools.py`. None if it needs none."""
        raise NotImplementedError
