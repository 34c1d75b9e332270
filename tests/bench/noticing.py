"""How soon the real daemon reports a lost mount and a stopped unit.

It runs in namespaces of its own, with a scratch /run and fstab, and a script in place of systemctl.
"""

import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.command import Gpud

GOAL = 1.0
_ROUNDS = 4
# systemd keeps this link for as long as the unit runs.
_INVOCATION = Path("/run/systemd/units/invocation:demo.service")
_SYSTEMCTL = f"""#!/bin/sh
[ "$1" = show ] || exit 1
[ -L {_INVOCATION} ] && state=active || state=inactive
shift 4
for unit; do printf 'Id=%s\\nLoadState=loaded\\nActiveState=%s\\n\\n' "$unit" $state; done
"""


def run(*argv):
    subprocess.run(argv, check=True)


def seconds_until(systemd, state, change):
    began = time.monotonic()
    change()
    while not systemd.recv(999).startswith(b"STATUS=" + state):
        pass
    return time.monotonic() - began


def measure(scratch, systemd):
    point = scratch / "point"
    point.mkdir()
    (scratch / "fstab").write_text(f"tmpfs {point} tmpfs defaults\n")
    run("mount", "--bind", scratch / "fstab", "/etc/fstab")
    run("mount", "-t", "tmpfs", "tmpfs", "/run")
    for name in ("system", "units"):
        Path("/run/systemd", name).mkdir(parents=True)
    drifts = {
        "a lost mount": (lambda: run("umount", point), lambda: run("mount", point)),
        "a stopped unit": (_INVOCATION.unlink, lambda: _INVOCATION.symlink_to("0")),
    }
    for _, mend in drifts.values():
        mend()
    gpud = Gpud(scratch, {"PATH": os.environ["PATH"]})
    (scratch / "systemctl").write_text(_SYSTEMCTL)
    gpud.env["NOTIFY_SOCKET"] = "@" + systemd.getsockname()[1:].decode()
    gpud.write(
        '[policy]\nmode = "report"\ninterval = "1d"\n[[unit]]\nname = "demo"\nstate = "running"\n'
        f'[[mount]]\npath = "{point}"\nsource = "tmpfs"\ntype = "tmpfs"\n'
    )
    gpud.run("apply", "--yes")
    seconds_until(systemd, b"in sync", lambda: gpud.start("daemon"))
    slowest = 0
    for name, (drift, mend) in drifts.items():
        times = []
        for _ in range(_ROUNDS):
            time.sleep(1)
            times.append(seconds_until(systemd, b"not in sync", drift))
            seconds_until(systemd, b"in sync", mend)
        slowest = max(slowest, *times)
        print(
            f"{name} is reported in {statistics.median(times):.2f} s (median of {_ROUNDS}), "
            f"at most {max(times):.2f} s (the goal is under {GOAL:g})"
        )
    run("umount", point)
    return slowest < GOAL


def main():
    # The daemon ends with the namespace's first process.
    if os.getpid() != 1:
        apart = "unshare", "--map-root-user", "--mount", "--pid", "--fork", "--mount-proc"
        return subprocess.run([*apart, sys.executable, "-m", __spec__.name], check=False).returncode
    with (
        tempfile.TemporaryDirectory() as scratch,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd,
    ):
        systemd.bind("")
        systemd.settimeout(60)
        return int(not measure(Path(scratch), systemd))


if __name__ == "__main__":
    sys.exit(main())
