"""Edits to NFS options, and copies of a mount in other namespaces, on a real kernel."""

import pytest

from tests.storage.scenarios import NFS_EDITS, nfs

from .node import actions
from .storage import storage, storage_servers  # noqa: F401

pytestmark = pytest.mark.usefixtures("storage")

# As an engine does it: a root of its own, and one volume that is a slave of the host's.
CONTAINER = """\
#!/bin/sh -e
mkdir -p /run/box; mount -t tmpfs box /run/box; cd /run/box
mkdir -p old ".$2"; cp /bin/busybox .
mount --rbind "$1" ".$2"
pivot_root . old; /busybox umount -l /old
cd "$3"; exec /busybox sleep 997
"""


def start_container(guest, source, target, folder="/"):
    guest.write("/run/container", CONTAINER, 0o755)
    guest.run("systemctl stop meddler; systemctl reset-failed", check=False)
    command = f"unshare --mount --propagation slave /run/container {source} {target} {folder}"
    guest.run(f"systemd-run --unit meddler {command}")
    guest.wait_for("pgrep -fx '/busybox sleep 997'")


def test_each_edit_reaches_the_kernel(guest, node):
    def entries(side):
        edits = enumerate(NFS_EDITS)
        return "".join(nfs(f"{edit[side]},nosharecache", f"/mnt/{n}") for n, edit in edits)

    node.configure(entries(0))
    node.apply()
    node.configure(entries(1))
    result = node.apply("restart")
    assert (actions(result).count("mount"), result["warnings"]) == (len(NFS_EDITS), [])
    for n, (_, _, shown) in enumerate(NFS_EDITS):
        assert shown in guest.run(f"findmnt -no OPTIONS /mnt/{n}").stdout.strip().split(",")


def test_a_slave_bind_of_the_root_does_not_keep_a_stale_mount(guest, node):
    guest.run("mkdir -p /srv/data/set")
    node.configure(nfs("vers=4.2", export="/srv/data/set"))
    node.apply()

    node.configure(nfs("vers=4.2,nordirplus", export="/srv/data/set"))
    for volume in (("/data", "/data"), ("/", "/host", "/host/data")):
        start_container(guest, *volume)
        [blocked] = node.apply("restart,kill", status=3)["blocked"]
        assert "a container has it mounted" in blocked["reason"]

    start_container(guest, "/", "/host")
    guest.run("rm -r /srv/data/set; mkdir /srv/data/set; touch /srv/data/set/new")
    assert actions(node.apply())[-2:] == ["unmount", "mount"]
    inside = f"/proc/{node.show('meddler', 'MainPID')}"
    assert guest.run(f"ls {inside}/root/host/data").stdout == "new\n"
    assert guest.read(f"{inside}/mountinfo").count(" /host/data ") == 1
