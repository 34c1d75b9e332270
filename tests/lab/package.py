"""The checkout's own package, and the ways in which scenarios bring it to a node."""

import shlex
import shutil
import sys

from gpud import __version__

from .cache import cached
from .tools import CHECKOUT, run_on_host

PROGRAM = "/opt/gpud/bin/gpud"
VERSION = f"{__version__}-1"
NEXT_GPUD = f"{__version__}1"


def built(*options):
    listing = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    parts = ("gpud", "packaging", "systemd", "pyproject.toml")
    names = run_on_host("git", "-C", CHECKOUT, *listing, *parts).split("\0")
    sources = [CHECKOUT / name for name in sorted(names) if (CHECKOUT / name).is_file()]

    def build(folder):
        script = CHECKOUT / "packaging/build_deb.py"
        run_on_host(sys.executable, script, "--out", folder, *options)

    inputs = [*map(str.encode, options), *(path.read_bytes() for path in sources)]
    return next(cached("package", inputs, build).glob("*.deb"))


def next_version(package, folder, script=""):
    """The same files under the next version's number. `script` runs in gpud's folder."""
    root = folder / "unpacked"
    run_on_host("dpkg-deb", "--raw-extract", package, root)
    code = root / "usr/lib/gpud-reconcile/files/lib/common/gpud"
    for path in (root / "DEBIAN/control", code / "__init__.py"):
        path.write_text(path.read_text().replace(__version__, NEXT_GPUD))
    run_on_host("sh", "-ec", f"cd {shlex.quote(str(code))}; {script}")
    run_on_host("dpkg-deb", "-Zzstd", "-z1", "--build", root, folder / "next.deb")
    shutil.rmtree(root)
    return folder / "next.deb"


def reaching(folder, command):
    """Settings by which ClusterShell runs `command LINE` for ssh, and so can reach nothing else."""
    ssh = folder / "ssh"
    ssh.write_text(
        f'#!/bin/sh\nfor line; do :; done\nexec {shlex.join(map(str, command))} "$line"\n'
    )
    ssh.chmod(0o755)
    (folder / "clush.conf").write_text(f"[Main]\nssh_path: {ssh}\n")
    (folder / "defaults.conf").write_text("[task.default]\nauto_tree: no\n")
    return {"CLUSTERSHELL_CFGDIR": str(folder)}
