"""`gpud rollback` of real mounts, iSCSI logins and cachefilesd."""

import pytest

from tests.storage.scenarios import SECRET, SECRET_FILE, SERVER, TCP_TARGET, nfs

from .storage import storage, storage_servers  # noqa: F401

pytestmark = pytest.mark.usefixtures("storage")

EARLIER = """
[[mount]]
path = "/raid"
source = "LABEL=raid"
type = "ext4"

[cachefilesd]
dir = "/raid/cache"
"""
LATER = f"""{EARLIER}brun = 30

[[iscsi]]
name = "scratch"
target = "{TCP_TARGET}"
portals = "{SERVER}"
chap = {{ user = "dgx", secret_file = "{SECRET_FILE}" }}

[[mount]]
nodes = "dgx-lab"
path = "/scratch"
source = {{ iscsi = "scratch", lun = 1 }}
type = "ext4"

{nfs("vers=4.2")}"""
_BY_HAND = f"""
printf '{SERVER}:/srv/home\\t/data  nfs  ro,vers=3,nofail  0 0\\n' >>/etc/fstab
mkdir /data; systemctl daemon-reload; mount /data
"""
_LOOK = """
cat /etc/fstab /etc/cachefilesd.conf; iscsiadm -m session; iscsiadm -m node
for path in /raid /data /scratch; do findmnt -rno TARGET,SOURCE,OPTIONS --mountpoint $path; done
"""


def test_the_node_is_as_it_was_but_not_before_its_work_has_ended(guest, node):
    guest.run(_BY_HAND)
    node.configure(EARLIER)
    node.apply("restart")
    before = guest.run(_LOOK, check=False).stdout
    assert f"/data {SERVER}:/srv/home ro," in before

    node.configure(LATER)
    node.apply("restart")
    assert "brun 30%" in guest.read("/etc/cachefilesd.conf")
    cache = guest.run("pgrep -x cachefilesd").stdout
    guest.run(
        "echo kept-by-rollback >/scratch/kept; systemd-run -u job -p Type=exec"
        " -p WorkingDirectory=/scratch sleep infinity"
    )
    try:
        refused = node.gpud("rollback --yes", status=3)
        blocked = {each["resource"] for each in refused["blocked"]}
        assert blocked == {"mount[/scratch]", "iscsi[scratch]", "mount[/data]", "cachefilesd"}
        guest.run("systemctl is-active job && findmnt /scratch && findmnt -t nfs4 /data")
        assert guest.run("pgrep -x cachefilesd").stdout == cache
    finally:
        guest.run("systemctl stop job")

    result = node.gpud("rollback --yes --allow restart")
    assert guest.run(_LOOK, check=False).stdout == before
    assert guest.run("pgrep -x cachefilesd").stdout != cache
    assert "mount[/scratch]" in str(result["stays"])
    assert SECRET not in str([refused, result]) + guest.run("grep -rh '' /var/lib/gpud-*").stdout
    guest.run("grep -aq kept-by-rollback /srv/luns/tcp1")
