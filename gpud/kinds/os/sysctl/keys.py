"""The names of keys, and which keys set each other.

A key is spelled as `sysctl -a` prints it: with dots, and a slash for a dot in an interface's name.
"""

from __future__ import annotations

import re

_SWAP = str.maketrans("./", "/.")
_OF_AN_INTERFACE = re.compile(r"(net[./]\w+[./](?:conf|neigh))[./](.+)[./]([^./]+)", re.IGNORECASE)
_LONGEST = 200
_FORWARDING = "net.ipv4.ip_forward", "net.ipv4.conf.all.forwarding"
_FOR_ALL_INTERFACES = {
    r"net\.ipv4\.(ip_forward|conf\.[^.]+\.forwarding)": _FORWARDING,
    r"net\.ipv6\.conf\.[^.]+\.forwarding": ("net.ipv6.conf.all.forwarding",),
    r"net\.ipv6\.conf\.[^.]+\.disable_ipv6": ("net.ipv6.conf.all.disable_ipv6",),
}
_EITHER_OR = (
    ("vm.dirty_ratio", "vm.dirty_bytes"),
    ("vm.dirty_background_ratio", "vm.dirty_background_bytes"),
    ("vm.overcommit_ratio", "vm.overcommit_kbytes"),
)
_MODULES = {
    "sunrpc.": "sunrpc",
    "net.bridge.": "br_netfilter",
    "net.netfilter.nf_conntrack_": "nf_conntrack",
    "net.nf_conntrack_max": "nf_conntrack",
}


def as_systemd_reads(name: str) -> str:
    """If the first separator is a slash, the name is a path."""
    path = name if re.match(r"[^.]*/", name) else name.translate(_SWAP)
    return "/".join(part for part in path.split("/") if part not in ("", ".")).translate(_SWAP)


def as_typed(name: str) -> str:
    """Raises ValueError. Only an interface's name has dots or capitals of its own."""
    name = name.strip().removeprefix("/proc/sys/").removeprefix("/")
    if re.search(r"[*?\[]", name):
        raise ValueError("gpud takes no patterns; name each key")
    if name.startswith("-"):
        raise ValueError("gpud ignores no failure; remove the `-`, and narrow `nodes` instead")
    parts = re.split(r"[./]", name.lower())
    if match := _OF_AN_INTERFACE.fullmatch(name):
        interface = match[2].replace(".", "/")
        if interface.lower() in ("all", "default"):
            interface = interface.lower()
        parts = [*parts[:3], interface, parts[-1]]
    valid = all(re.fullmatch(r"\w[\w@+/-]*", part, re.ASCII) for part in parts)
    if not valid or len(parts) < 2 or len(name) > _LONGEST:
        raise ValueError('this is not the name of a key; write it like "vm.swappiness" = 10')
    return ".".join(parts)


def proc_path(key: str) -> str:
    return f"/proc/sys/{key.translate(_SWAP)}"


def boot_file(key: str) -> str:
    """A key that sets every interface comes first, so that one interface can differ."""
    rank = 89 if key in also_set_by(key) else 90
    return f"/etc/sysctl.d/{rank}-gpud-{key.replace('/', '.')}.conf"


def also_set_by(key: str) -> tuple[str, ...]:
    """The keys whose value the kernel copies to this one. It may be among them itself."""
    return next((keys for form, keys in _FOR_ALL_INTERFACES.items() if re.fullmatch(form, key)), ())


def one_setting(key: str) -> tuple[str, ...]:
    """The keys of which a node can have only one, this one included."""
    return next((keys for keys in (_FORWARDING, *_EITHER_OR) if key in keys), (key,))


def zeroed_by(key: str) -> str | None:
    """The key that gives the same limit in another unit. Setting one makes the other 0."""
    return next((pair[pair[0] == key] for pair in _EITHER_OR if key in pair), None)


def module_of(key: str) -> str | None:
    """For the common keys that exist only while a module is loaded."""
    return next((name for start, name in _MODULES.items() if key.startswith(start)), None)
