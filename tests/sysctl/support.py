"""Shared by the examples, the properties and the lab."""

import json

from gpud.sim import sysctl as kernel


def sysctl(values):
    pairs = (f"{json.dumps(key)} = {json.dumps(value)}" for key, value in values.items())
    return f"[[sysctl]]\nvalues = {{ {', '.join(pairs)} }}\n"


def live(node, path):
    return kernel.values(node.state)[path]


def rebooted(node):
    twin = node.twin()
    twin.reboot()
    return twin


def our_files(node):
    return sorted(path for path in node.state.files if "-gpud-" in path and path[:5] == "/etc/")


ETC, RUN, LOCAL, LIB = (f"/{each}/sysctl.d" for each in ("etc", "run", "usr/local/lib", "usr/lib"))
KEY, PATH = "net.ipv4.conf.lo.arp_ignore", "net/ipv4/conf/lo/arp_ignore"
OTHER, SAME = f"{KEY} = 2\n", f"{KEY} = 0x1\n"
RIVALS = {
    "an earlier file": ({f"{ETC}/20-t.conf": OTHER}, None),
    "a later file": ({f"{ETC}/95-t.conf": f"# note\n\n{OTHER}"}, f"{ETC}/95-t.conf:3"),
    "a later name in /usr/lib": ({f"{LIB}/t.conf": OTHER}, f"{LIB}/t.conf:1"),
    "a later name in /usr/local": ({f"{LOCAL}/95-t.conf": OTHER}, f"{LOCAL}/95-t.conf:1"),
    "the order of bytes": ({f"{ETC}/100-t.conf": OTHER, f"{ETC}/90-Z-t.conf": OTHER}, None),
    "the same value": ({f"{ETC}/95-t.conf": SAME}, None),
    "set right again": ({f"{ETC}/95-t.conf": OTHER, f"{LIB}/96-t.conf": SAME}, None),
    "hidden by an empty file": ({f"{LIB}/95-t.conf": OTHER, f"{LOCAL}/95-t.conf": ""}, None),
    "hidden by /dev/null": ({f"{RUN}/95-t.conf": OTHER, f"{ETC}/95-t.conf": "->/dev/null"}, None),
    "hidden by a dead link": ({f"{LIB}/95-t.conf": OTHER, f"{ETC}/95-t.conf": "->gone"}, None),
    "/run before /usr/local": (
        {f"{RUN}/95-t.conf": OTHER, f"{LOCAL}/95-t.conf": SAME},
        f"{RUN}/95-t.conf:1",
    ),
    "names that are not read": ({f"{ETC}/95-t.conf.bak": OTHER, f"{ETC}/.t.conf": OTHER}, None),
    "comments": ({f"{ETC}/95-t.conf": f" #{OTHER};{OTHER}{KEY}\n"}, None),
    "slashes, tabs and CRLF": (
        {f"{ETC}/95-t.conf": f"#\r\n\t/{PATH}\t=\t2 \r\n"},
        f"{ETC}/95-t.conf:2",
    ),
    "a pattern": ({f"{ETC}/95-t.conf": "net.ipv4.conf.l*.arp_ignore = 2\n"}, None),
    "a minus": ({f"{ETC}/95-t.conf": f"-{OTHER}"}, f"{ETC}/95-t.conf:1"),
    "a bare minus": ({f"{ETC}/95-t.conf": f"-{KEY}\n"}, f"{ETC}/95-t.conf:1"),
    "an earlier bare minus": ({f"{ETC}/20-t.conf": f"-{KEY}\n"}, None),
    "sysctl.conf alone": ({"/etc/sysctl.conf": OTHER}, None),
    "sysctl.conf and its link": (
        {"/etc/sysctl.conf": OTHER, f"{ETC}/99-t.conf": "->../sysctl.conf"},
        f"/etc/sysctl.conf:1 (as {ETC}/99-t.conf)",
    ),
}
"""Files beside gpud's own for KEY = 1, and the line that overrides it. "->" makes a symlink."""


def put_all(node, files):
    for path, text in files.items():
        if text.startswith("->"):
            node.machine.put_link(path, text[2:])
        else:
            node.machine.put_file(path, text)
