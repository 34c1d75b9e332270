"""Whether the kernel would refuse a module for its signature."""

from __future__ import annotations

import re

from gpud.host.base import Host

_VARIABLE = "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
_KEYS = "/var/lib/shim-signed/mok/MOK.der", "/var/lib/dkms/mok.pub"
_SETTINGS = "/etc/dkms/framework.conf"


def is_enforced(host: Host) -> bool:
    if host.has_program("mokutil"):
        said = host.run(["mokutil", "--sb-state"], 30).stdout
        return "SecureBoot enabled" in said and "validation is disabled" not in said
    # Four bytes of attributes come before the value.
    return (host.read(_VARIABLE) or b"")[4:] == b"\1"


def dkms_key(host: Host) -> str | None:
    files = [_SETTINGS, *(f"{_SETTINGS}.d/{name}" for name in host.listdir(f"{_SETTINGS}.d"))]
    text = "\n".join(host.read_text(path) or "" for path in files if path.endswith(".conf"))
    named = re.findall(r"""(?m)^\s*mok_certificate=["']?([^"'\s]+)""", text)
    return next(filter(host.stat, named[-1:] or _KEYS), None)


def is_enrolled(host: Host, key: str) -> bool:
    """Its exit status has meant opposite things in different releases."""
    if not host.has_program("mokutil"):
        return False
    said = host.run(["mokutil", "--test-key", key], 30).stdout
    return bool(re.search(r"is already (enrolled|in db|in the built-in)", said))
