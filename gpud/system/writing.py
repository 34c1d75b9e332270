"""Replacing and removing files, for every kind that does."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field

from gpud.core.context import Context
from gpud.core.steps import Effect
from gpud.host.base import Host, as_bytes
from gpud.host.errors import HostError

_DEADLINE = 120.0


def digest(text: str) -> str:
    return hashlib.sha256(as_bytes(text)).hexdigest()[:16]


def backup_path(context: Context, path: str) -> str:
    """Less its suffix: `.first` is what gpud found, and `.previous` what it last replaced."""
    return f"{context.state_dir}/backups{path}"


def back_up(host: Host, backup: str, old: bytes) -> None:
    suffix = "previous" if host.stat(f"{backup}.first") else "first"
    host.write(f"{backup}.{suffix}", old, mode=0o600)


@dataclass(frozen=True)
class Replace:
    path: str
    content: str | None = field(repr=False)
    """None removes the file."""
    backup: str | None = None
    mode: int | None = None
    uid: int = -1
    gid: int = -1
    follows_symlink: bool = False

    def run(self, host: Host) -> None:
        host.change_file(self.path, _DEADLINE, self._replace)

    def _replace(self, host: Host) -> None:
        path = host.resolve(self.path, trusted=True) if self.follows_symlink else self.path
        found = host.stat(path)
        if found and found.type == "symlink" and self.content is not None:
            raise HostError(f"{path} is a symlink to {found.target}", "make it a plain file")
        if self.backup and found and found.type == "file":
            back_up(host, self.backup, host.read(path) or b"")
        elif self.backup and found and found.type == "symlink":
            back_up(host, f"{self.backup}.symlink", as_bytes(found.target))
        elif found and found.type == "other":
            raise HostError(f"{path} has become a special file", "move it away")
        if self.content is None:
            host.remove(path)
        else:
            host.write_text(path, self.content, self.mode, self.uid, self.gid)


@dataclass(frozen=True)
class Link:
    path: str
    target: str

    def run(self, host: Host) -> None:
        host.change_file(self.path, _DEADLINE, self._link)

    def _link(self, host: Host) -> None:
        host.link(self.path, self.target)


@dataclass(frozen=True)
class SetAttributes:
    path: str
    mode: int | None
    uid: int
    gid: int
    make_folder: bool = False

    def run(self, host: Host) -> None:
        host.change_file(self.path, _DEADLINE, self._set)

    def _set(self, host: Host) -> None:
        change = host.make_folder if self.make_folder else host.set_attributes
        change(self.path, self.mode, self.uid, self.gid)


def replacing(context: Context, path: str, content: str | None) -> Effect:
    return Replace(path, content, backup_path(context, path))
