"""The kernel's mount table, as /proc/PID/mountinfo prints it."""

from __future__ import annotations

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Mounted:
    path: str
    source: str = ""
    type: str = ""
    flags: tuple[str, ...] = ()
    """Of this mount alone."""
    options: tuple[str, ...] = ()
    """Of the superblock, which every mount with the same `device` shares."""
    device: str = ""
    root: str = "/"
    """The folder of the filesystem that is mounted here."""
    id: int = 0
    parent: int = 0
    propagation: tuple[str, ...] = ()

    def option(self, key: str) -> str | None:
        """A flag gives the empty string."""
        pairs = (each.partition("=") for each in self.options)
        return next((value for name, _, value in pairs if name == key), None)


def unescape(field: str) -> str:
    if "\\" not in field:
        return field
    return re.sub(r"\\([0-3][0-7]{2})", lambda code: chr(int(code[1], 8)), field)


def is_within(path: str, folder: str) -> bool:
    """Also for the folder itself."""
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def parse(text: str) -> tuple[Mounted, ...]:
    # A path can hold a carriage return and a source can be empty, so only \n and " " divide.
    mounts = []
    for line in text.split("\n"):
        own, _, shared = line.partition(" - ")
        match own.split(" "), shared.split(" "):
            case [number, parent, device, root, path, flags, *tags], [kind, source, options, *_]:
                if number.isdecimal() and parent.isdecimal():
                    mounts.append(
                        Mounted(
                            unescape(path).removesuffix("//deleted"),
                            unescape(source),
                            unescape(kind),
                            tuple(flags.split(",")),
                            tuple(map(unescape, options.split(","))),
                            device,
                            unescape(root),
                            int(number),
                            int(parent),
                            tuple(tags),
                        )
                    )
    return tuple(mounts)
