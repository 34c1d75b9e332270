"""The files and folders that every tool is asked for."""

import json
import stat
import sys
from typing import NamedTuple


class Item(NamedTuple):
    path: str
    mode: str
    content: str | None = None
    """None for a folder."""


def items(root, count=30):
    """A third are folders, each with two files. Their size does not depend on their number."""
    found = []
    for number in range(count // 3):
        folder = f"{root}/service{number:04}"
        found += [
            Item(folder, "0750"),
            Item(f"{folder}/main.conf", "0644", f"workers = {number:04}\n"),
            Item(f"{folder}/limits.conf", "0600", f"memlock = {number:04}\n"),
        ]
    return found


def as_toml(wanted):
    return "".join(
        f'[[file]]\npath = {json.dumps(path)}\nmode = "{mode}"\n'
        + ('state = "directory"\n' if content is None else f"content = {json.dumps(content)}\n")
        for path, mode, content in wanted
    )


def require(tool, root, wanted):
    found = [
        Item(
            str(path),
            f"{stat.S_IMODE(path.stat().st_mode):04o}",
            None if path.is_dir() else path.read_text(),
        )
        for path in root.rglob("*")
    ]
    if wrong := set(found) ^ set(wanted):
        sys.exit(f"{tool} did not do the work: {wrong}")
