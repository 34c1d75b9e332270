"""The values that NFS options take. mount would refuse any other, perhaps only at the next boot."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from gpud.kinds.storage.mount.options import SWITCH_WORDS, meaning

_VERSIONS = "2", "3", "3.0", "4", "4.0", "4.1", "4.2"
_CHOICES = {
    "vers": _VERSIONS,
    "nfsvers": _VERSIONS,
    "proto": ("tcp", "udp", "rdma", "tcp6", "udp6", "rdma6"),
    "mountproto": ("tcp", "udp", "tcp6", "udp6"),
    "lookupcache": ("all", "none", "pos", "positive"),
    "local_lock": ("all", "flock", "posix", "none"),
    "write": ("lazy", "eager", "wait"),
    "xprtsec": ("none", "tls", "mtls"),
}
_FLAVOURS = "sys", "krb5", "krb5i", "krb5p", "none", "null"
_LARGEST = 2**32 - 1
_RANGES = {
    **dict.fromkeys(("rsize", "wsize", "retrans", "retry", "namlen", "actimeo"), (0, _LARGEST)),
    **dict.fromkeys(("acregmin", "acregmax", "acdirmin", "acdirmax"), (0, _LARGEST)),
    # Linux stops at 16 connections, but storage vendors' drivers allow more.
    **dict.fromkeys(("timeo", "nconnect", "max_connect"), (1, _LARGEST)),
    **dict.fromkeys(("port", "mountport"), (0, 65535)),
    "mountvers": (1, 3),
    "minorversion": (0, 2),
}
_MAY_HAVE_A_VALUE = "fsc", "rdirplus"
_OF_MOUNTD = "mountproto", "mountvers", "mounthost", "mountaddr"


def faults(options: Sequence[str], filesystem_type: str) -> Iterator[str]:
    """Each says what is wrong, and the cure."""
    yield from filter(None, map(_fault_in, options))
    settings = meaning(options)
    if filesystem_type == "nfs4" or settings.get("vers", "").startswith("4"):
        for key in (key for key in _OF_MOUNTD if key in settings):
            yield f"NFS 4 refuses `{key}`; remove it, or ask for version 3"


def _fault_in(option: str) -> str | None:
    key, equals, value = option.partition("=")
    if key in _CHOICES and value not in _CHOICES[key]:
        cure = f"write one of {', '.join(_CHOICES[key])}"
    elif key == "sec" and not {*value.split(":")} <= {*_FLAVOURS}:
        cure = f"write one or more of {', '.join(_FLAVOURS)}, joined by colons"
    elif key in _RANGES and not _is_within(value, *_RANGES[key]):
        least, most = _RANGES[key]
        span = f"from {least} up" if most == _LARGEST else f"from {least} to {most}"
        cure = f"write a whole number {span}, without a unit"
    elif equals and key in SWITCH_WORDS and key not in _MAY_HAVE_A_VALUE:
        cure = f"`{key}` takes no value"
    else:
        return None
    return f"NFS refuses `{option[:60]}`; {cure}"


def _is_within(text: str, least: int, most: int) -> bool:
    if re.fullmatch(r"0x[0-9a-fA-F]{1,8}", text):
        return least <= int(text, 16) <= most
    return re.fullmatch(r"[0-9]{1,10}", text) is not None and least <= int(text) <= most
