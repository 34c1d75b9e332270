"""What mount options mean, so that a live mount is compared with them by meaning."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gpud.kinds.filesystems import NFS_TYPES, Mounted

_SWITCHES = {
    "access": ("rw", "ro"),
    "suid": ("suid", "nosuid"),
    "dev": ("dev", "nodev"),
    "exec": ("exec", "noexec"),
    "atime": ("relatime", "noatime", "strictatime"),
    "diratime": ("diratime", "nodiratime"),
    "sync": ("async", "sync"),
}
_NFS_SWITCHES = {
    "recovery": ("hard", "soft", "softerr"),
    "ac": ("ac", "noac"),
    "cto": ("cto", "nocto"),
    "lock": ("lock", "nolock"),
    "fsc": ("nofsc", "fsc"),
    "sharecache": ("sharecache", "nosharecache"),
    "resvport": ("resvport", "noresvport"),
}
_NFS_VALUES = {
    "proto": "tcp",
    "nconnect": "1",
    "timeo": "600",
    "retrans": "2",
    "sec": "sys",
    "acregmin": "3",
    "acregmax": "60",
    "acdirmin": "30",
    "acdirmax": "60",
    "lookupcache": "all",
}
_CACHE_TIMES = "acregmin", "acregmax", "acdirmin", "acdirmax"
_SETTING = {
    word: setting for setting, words in (_SWITCHES | _NFS_SWITCHES).items() for word in words
}
_DEFAULTS = _NFS_VALUES | {key: words[0] for key, words in (_SWITCHES | _NFS_SWITCHES).items()}
_SILENT = "defaults", "auto"
_UNITS = "bkmgtpe"

# From nfs(5) and mount(8).
_OTHER_NFS = """
_netdev acl actimeo addr alignwrite atime auto bg clientaddr comment context defcontext dirsync fg
fscontext intr lazytime local_lock max_connect migration minorversion mounthost mountport mountproto
mountvers namlen noacl noalignwrite noauto nofail nointr nomigration nordirplus nosoftreval
nosymfollow notrunkdiscovery nouser port rdirplus retry rootcontext rsize sloppy softreval
trunkdiscovery user users vers write wsize xprtsec
"""
NFS_WORDS = frozenset(
    [*_SETTING, *_NFS_VALUES, *_OTHER_NFS.split(), "nfsvers", "tcp", "udp", "rdma"]
)
PER_MOUNT = "access", "suid", "dev", "exec", "atime", "diratime"
RESTRICTING = "ro", "nosuid", "nodev", "noexec"


class Difference(NamedTuple):
    setting: str
    wanted: str
    found: str

    def __str__(self) -> str:
        wanted, found = (_word(self.setting, value) for value in (self.wanted, self.found))
        return f"{wanted} wanted, {found} there"


def setting_of(option: str) -> tuple[str, str]:
    key, equals, value = option.partition("=")
    if key in _SETTING and (not equals or key == "fsc"):
        return _SETTING[key], key
    if key in ("tcp", "udp", "rdma", "proto"):
        return "proto", (value or key).removesuffix("6")
    if key in ("vers", "nfsvers") or re.fullmatch(r"v[234](\.\d)?", option):
        return "vers", value or key[1:]
    if key.lower().startswith("x-"):
        return option, ""
    return key, {"pos": "positive"}.get(value, value) if key == "lookupcache" else value


def meaning(options: Iterable[str]) -> dict[str, str]:
    settings = dict(setting_of(option) for option in options if option not in _SILENT)
    if "actimeo" in settings:
        settings = dict.fromkeys(_CACHE_TIMES, settings.pop("actimeo")) | settings
    if "minorversion" in settings and settings.get("vers", "4") == "4":
        settings["vers"] = f"4.{settings.pop('minorversion')}"
    return settings


def over_rdma(options: Iterable[str]) -> bool:
    return meaning(options).get("proto") == "rdma"


def same_in_fstab(first: Iterable[str], second: Iterable[str]) -> bool:
    def written(options: Iterable[str]) -> tuple[dict[str, str], set[str]]:
        words = [*options]
        return {"access": "rw"} | meaning(words), {each for each in words if each[:4] == "fsc="}

    return written(first) == written(second)


def contradiction(options: Iterable[str]) -> tuple[str, str] | None:
    seen: dict[str, str] = {}
    for option in options:
        earlier = seen.setdefault(setting_of(option)[0], option)
        if setting_of(earlier) != setting_of(option):
            return earlier, option
    return None


def shown_by_kernel(mount: Mounted) -> dict[str, str]:
    """The settings that the kernel reports reliably. No other is ever taken for drift."""
    shared = meaning(mount.options)
    found = {key: _DEFAULTS[key] for key in PER_MOUNT} | {"atime": "strictatime"}
    found |= {key: value for key, value in meaning(mount.flags).items() if key in PER_MOUNT}
    compared = ["sync"]
    if mount.type in NFS_TYPES:
        compared += [*_NFS_SWITCHES, *_NFS_VALUES, "vers", "rsize", "wsize"]
        if shared.get("vers", "").startswith("4"):
            compared.remove("lock")
    elif mount.type == "tmpfs":
        compared.append("size")
    return found | {key: shared.get(key, _DEFAULTS.get(key, "")) for key in compared}


def differences(
    wanted: Mapping[str, str], before: Mapping[str, str], found: Mapping[str, str]
) -> list[Difference]:
    """What is not written is up to the system, unless the line `before` had asked for it."""
    dropped = {
        key: _DEFAULTS[key]
        for key, value in before.items()
        if key in _DEFAULTS and found.get(key) == value
    }
    return [
        Difference(key, value, found[key])
        for key, value in (dropped | dict(wanted)).items()
        if key in found and not _satisfies(key, value, found[key], before.get(key))
    ]


def _satisfies(setting: str, wanted: str, found: str, before: str | None) -> bool:
    if setting == "vers":
        return found == wanted or found.startswith(f"{wanted}.")
    if setting == "sec":
        return found in wanted.split(":")
    if setting == "size":
        # The kernel rounds up to a page, and shows nothing for half the memory.
        size, shown = _bytes(wanted), _bytes(found)
        if size is None or shown is None:
            return before in (None, wanted) and not (size and found == "" and before)
        return 0 <= shown - size < 1 << 16
    if setting in ("rsize", "wsize") and wanted.isdecimal() and found.isdecimal():
        # A ceiling, which the server may lower. Only the file's own lower one can be raised.
        ceiling = int(wanted) if int(wanted) >= 1024 else 4096 if int(wanted) else 1 << 20
        return int(found) <= ceiling and (found == wanted or found != before)
    return found == wanted


def _bytes(text: str) -> int | None:
    found = re.fullmatch(rf"(\d{{1,19}})([{_UNITS}]?)", text.lower())
    return int(found[1]) << 10 * _UNITS.index(found[2] or "b") if found else None


def _word(setting: str, value: str) -> str:
    return value if setting == "source" or value in _SETTING else f"{setting}={value or 'default'}"
