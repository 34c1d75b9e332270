"""What may be a secret in a revision that is to travel in the open, as user-data does.

It is what a plan would hide. There is no node to ask who may read a file, so the places that are
closed on every node stand in for that.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from stat import S_IROTH, S_IXOTH
from typing import Any, NamedTuple

from gpud.config import bundle, disk, document
from gpud.config.cluster import Cluster
from gpud.config.problems import Lines, Path, Problem
from gpud.config.references import Home
from gpud.core.spec import listed, lower_keys
from gpud.host.base import Host
from gpud.kinds.os.file.spec import FileEntry
from gpud.review.masking import masked
from gpud.system.masking import masked_setting, masked_unit
from gpud.system.secrecy import closed_folder, why_closed
from gpud.system.text import decode

_ALWAYS_CLOSED = re.compile(
    r"/root/.*|/etc/(g?shadow-?|iscsi/(iscsid\.conf|nodes/.*)|(munge|sssd|ssl/private)/.*"
    r"|apt/auth\.conf.*|kubernetes/[^/]*\.conf)"
    r"|.*/(\.(ssh|aws|kube|gnupg)/.*|\.netrc|\.pgpass|slurmdbd\.conf|conn\.?auth(file)?)"
    r"|.*([._]key|\.(keytab|keyring|secret|p12|pfx|jks)|[-./]credentials)"
)
# The first byte of an OpenPGP public key, which is what a repository's keyring holds.
_PUBLIC_KEY = b"\x98", b"\x99", b"\xc6"
_THEN_A_VALUE = r"""\\?["']?\s*[:=]\s*"""
# A plan shows these where every user can read them, which user-data cannot take for granted.
_IN_TEXT = {
    "it holds a private key": re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY"),
    "a URL is signed": re.compile(r"[?&][\w-]{1,40}-signature=", re.IGNORECASE),
    "it holds a password's hash": re.compile(r"\$(?:[156y]|2[aby])\$[\w./=$]{16}"),
    "it holds a token": re.compile(
        r"\b(?:hf_|gh[opsu]_|github_pat_|glpat-|nvapi-|xox[abp]-)(?=[\w-]{0,99}[A-Z])[\w-]{20}"
        r"|AGE-SECRET-KEY-"
    ),
    "a value holds a password or a token": re.compile(
        # As YAML and JSON write it, or with spaces that line the values up.
        rf"""(?:password|passphrase|secret|token|authtok|["_]auth){_THEN_A_VALUE}\S"""
        rf"|(?:(?:api|access|secret|private|license)[-_]?key|key-data){_THEN_A_VALUE}\S"
        # These also name a file that has the secret, a table, or a database of nsswitch.conf.
        r"|(?<![a-z])(?:pass(?:wd|words)?|pwd?|secrets|tokens|cred(?:ential)?s?)"
        rf"""{_THEN_A_VALUE}(?!["']?/|(?:files|compat|sss|ldap|db|systemd)\b)\S"""
        # As nslcd.conf, Redis, netrc, HTTP and XML write it.
        r"|^[#\s]*(?:bindpw|rootpw|requirepass|password)\s+(?:\S+|\".*\")\s*$"
        r"|\blogin\s+\S+\s+password\s+\S|\bauthorization:\s*\w+\s+\S|<password>[^<]",
        re.IGNORECASE,
    ),
}


class _Value(NamedTuple):
    file: str
    lines: Lines
    place: Path
    value: Any

    @property
    def key(self) -> str:
        return next(part for part in reversed(self.place) if isinstance(part, str))

    def problem(self, why: str, within: int | None = None) -> Problem:
        return Problem(self.file, self.lines.line(self.place, within), why)


def find(host: Host, cluster: Cluster) -> list[Problem]:
    """Of every entry and comment, whichever node it is for. No message repeats the secret."""
    found = [*_closed_files(cluster), *_closed_here(host, cluster)]
    for is_toml, file, data in _files(cluster):
        if b"\0" in data and not data.startswith(_PUBLIC_KEY):
            found.append(Problem(file, 1, "it is a binary file, so gpud cannot tell what it holds"))
            continue
        why_secret = why_secret_text if is_toml else _why_secret_line
        lines = enumerate(decode(data, "replace").split("\n"), 1)
        found += [Problem(file, number, why) for number, line in lines if (why := why_secret(line))]
    # A value's key says how to read it, and escapes hide from the text what the value shows.
    for each in _values(cluster):
        if str(each.place[0]).lower() == "vars":
            names = (f"{name}=x" for name in each.place if isinstance(name, str))
            found += [each.problem(why) for why in map(why_secret_text, names) if why]
        for number, line in enumerate(str(each.value).split("\n"), 1):
            reasons: list[str] = []
            masked(each.key, line, reasons)
            if why := reasons[0] if reasons else _why_secret_line(line):
                found.append(each.problem(why, number))
    closed = "its source is closed to other users"
    return [*found, *(each._replace(message=closed) for each in cluster.exposed_sources(host))]


def why_secret_text(text: str) -> str:
    reasons = [why for why, pattern in _IN_TEXT.items() if pattern.search(text)]
    masked_setting("", text, reasons)
    return reasons[0] if reasons else ""


def named_files(cluster: Cluster) -> list[str]:
    """Those that entries take a secret from."""
    values = (each for each in _values(cluster) if each.key.lower().endswith("secret_file"))
    return sorted({str(each.value).strip() for each in values})


def _why_secret_line(line: str) -> str:
    """Of a file for the node, which may be a unit."""
    reasons: list[str] = []
    masked_unit(line, reasons)
    return reasons[0] if reasons else why_secret_text(line)


def _closed_files(cluster: Cluster) -> Iterator[Problem]:
    entries = []
    for table in _tables(cluster):
        if str(table.place[0]).lower() == "file":
            keys = {key: each for key, each in lower_keys(table.value).items() if key != "nodes"}
            entries.append((table, FileEntry.model_validate(keys)))
    folders = {
        entry.path: closed_folder(entry.path, entry.mode)
        for _, entry in entries
        if entry.state == "directory" and entry.mode is not None and not entry.mode & S_IXOTH
    }
    named = named_files(cluster)
    for table, entry in entries:
        reasons = [why_closed(entry.path, entry.mode)]
        reasons += [folders.get(str(each), "") for each in PurePosixPath(entry.path).parents]
        is_open = entry.mode is not None and entry.mode & S_IROTH
        if entry.path in named or (_ALWAYS_CLOSED.fullmatch(entry.path) and not is_open):
            reasons.append(f"{entry.path} is a place for secrets")
        if entry.has_text and (why := next(filter(None, reasons), "")):
            yield table.problem(why)


def _closed_here(host: Host, cluster: Cluster) -> Iterator[Problem]:
    """If cluster.toml is closed too, that is the umask and says nothing of the others."""
    if disk.is_closed(host, cluster.file):
        return
    home = Home(cluster.file)
    for name in bundle.unpack(cluster.source).keys() - {bundle.MAIN}:
        # A source's own mode is judged with its entry, which may say that it is open.
        places = [name] if cluster.includes(home.path(name)) else []
        places += map(str, PurePosixPath(name).parents[:-1])
        for place in places:
            if disk.is_closed(host, home.path(place)):
                yield Problem(home.shown(name), 1, f"{home.shown(place)} is closed to other users")


def _files(cluster: Cluster) -> Iterator[tuple[bool, str, bytes]]:
    """Whether each is read as TOML, its name in messages, and what it holds."""
    home = Home(cluster.file)
    for name, data in bundle.unpack(cluster.source).items():
        yield name == bundle.MAIN or cluster.includes(home.path(name)), home.shown(name), data


def _tables(cluster: Cluster) -> Iterator[_Value]:
    for is_toml, file, data in _files(cluster):
        if not is_toml:
            continue
        top, lines = document.parse(data, file)
        for section, value in top.items():
            for index, table in enumerate(listed(value)):
                place: Path = (section, index) if isinstance(value, list) else (section,)
                if isinstance(table, dict):
                    yield _Value(file, lines, place, table)


def _values(cluster: Cluster) -> Iterator[_Value]:
    ahead = [*_tables(cluster)]
    while ahead:
        each = ahead.pop()
        if isinstance(each.value, dict | list):
            parts = each.value.items() if isinstance(each.value, dict) else enumerate(each.value)
            ahead += [each._replace(place=(*each.place, key), value=value) for key, value in parts]
        else:
            yield each
