"""A Debian root folder at the host's own speed, with its own processes and no network."""

import shlex
import subprocess
from contextlib import contextmanager

import psutil

from tests.support.command import eventually

NAME = "dgx-lab"
_PATH = "PATH=/usr/local/bin:/usr/sbin:/usr/bin"


class Chroot:
    def __init__(self, pid):
        self.enter = ["nsenter", f"--target={pid}", "-m", "-n", "-u", "-p", "--root", "--wd"]
        self.shell = [*self.enter, "/usr/bin/env", "-i", _PATH, "HOME=/root", "bash", "-c"]

    def run(self, command, status=0):
        """Returns all that it printed."""
        pipes = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        done = subprocess.run([*self.shell, command], text=True, timeout=600, **pipes)
        assert done.returncode == status, done.stdout
        return done.stdout


@contextmanager
def chroot(root, scratch, shared=(), read_only=()):
    """Changes go to `scratch`. The host's folders keep their paths."""
    for name in ("changes", "work", "root"):
        (scratch / name).mkdir(parents=True)
    layers = shlex.quote(f"lowerdir={root},upperdir=changes,workdir=work")
    lines = [
        f"mount -t overlay -o {layers} overlay root",
        "mkdir -p root/proc root/root",
        "chmod 755 root/root",
        "mount -t proc proc root/proc",
        f"hostname {NAME}",
    ]
    for folder in (*shared, *read_only):
        path, option = shlex.quote(str(folder)), "-r" * (folder in read_only)
        lines += [f"mkdir -p root{path}", f"mount {option} --bind {path} root{path}"]
    # A shell is the first process, since it collects those that are left to it.
    lines.append("exec chroot root /bin/sh -c 'echo ready; sleep infinity; exit'")
    namespaces = ("--mount", "--net", "--uts", "--pid", "--kill-child")
    holder = subprocess.Popen(
        ["setpriv", "--pdeathsig", "KILL", "unshare", *namespaces, "sh", "-ec", "\n".join(lines)],
        cwd=scratch,
        stdout=subprocess.PIPE,
    )
    try:
        assert holder.stdout.readline() == b"ready\n"
        yield Chroot(eventually(psutil.Process(holder.pid).children)[0].pid)
    finally:
        holder.kill()
        holder.communicate()
