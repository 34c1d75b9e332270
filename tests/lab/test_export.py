"""Adopting a node that was set up by hand, with the real tools."""

import tomlkit

from tests.storage.scenarios import SECRET, SERVER, TCP_TARGET

from .image import DRIVER
from .node import CONFIG
from .storage import storage, storage_servers  # noqa: F401

_BY_HAND = f"""
set -e
sed -i s/^LOG_LEVEL=.*/LOG_LEVEL=3/ /usr/share/nvidia/nvswitch/fabricmanager.cfg
systemctl enable --no-reload --now nvidia-fabricmanager
SYSTEMCTL_SKIP_SYSV=1 systemctl enable --no-reload open-iscsi

iscsiadm -m discovery -t sendtargets -p {SERVER}
record() {{ iscsiadm -m node -T {TCP_TARGET} -p {SERVER} "$@"; }}
record -o update -n node.startup -v automatic -n node.session.auth.authmethod -v CHAP \\
    -n node.session.auth.username -v dgx -n node.session.auth.password -v {SECRET}
record --login
until [ -e /dev/disk/by-label/second ]; do sleep 0.2; done

mkdir -p /scratch /raid /data /mnt/home
cat >>/etc/fstab <<END
LABEL=second /scratch ext4 defaults,_netdev 0 0
LABEL=raid /raid ext4 defaults,nofail 0 2
{SERVER}:/srv/data /data nfs rw,noatime,vers=4.2,rdma,fsc 0 0
END
systemctl daemon-reload
mount /scratch
mount /raid
sed -i 's|^dir .*|dir /raid|; s/^brun .*/brun 25%/' /etc/cachefilesd.conf
echo RUN=yes >>/etc/default/cachefilesd
# On a slow machine its init script can give up on a daemon that then runs.
until systemctl restart cachefilesd; do sleep 2; kill $(cat /run/cachefilesd.pid) || true; done
mount /data
mount -t nfs -o vers=4.1 {SERVER}:/srv/home /mnt/home
"""


def test_a_node_set_up_by_hand_is_in_sync_with_its_export(guest, node, storage):  # noqa: F811
    guest.install_fabric_manager(DRIVER)
    try:
        guest.run(_BY_HAND, timeout=400)
        guest.wait_for("grep ' A ' /proc/fs/fscache/caches")
        guest.nvml.set_layout(0, "3g.71gb@0:2,1 1g.18gb@5")
        guest.nvml.clear_mutations()

        exported = node.gpud(f"export --into {CONFIG}")
        node.gpud("plan --check")
        assert node.apply()["steps"] == []
    finally:
        guest.remove_fabric_manager()

    text = guest.read(CONFIG)
    file = tomlkit.parse(text).unwrap()
    assert [table["gpus"] for table in file["mig"]] == [0, "1-7"]
    assert file["fabricmanager"]["config"] == {"LOG_LEVEL": 3}
    assert [(table["target"], table["portals"]) for table in file["iscsi"]] == [
        (TCP_TARGET, [SERVER])
    ]
    data, scratch = file["mount"]
    assert data["options"] == ["rw", "noatime", "vers=4.2", "rdma", "fsc"]
    assert (scratch["source"]["iscsi"], scratch["source"]["lun"]) == (file["iscsi"][0]["name"], 1)
    assert (file["cachefilesd"]["dir"], file["cachefilesd"]["brun"]) == ("/raid", "25%")
    assert [warning.split()[0] for warning in exported["warnings"]] == [
        "mount[/mnt/home]",
        "iscsi[tcp]",
    ]
    assert SECRET not in text + str(exported)
    assert guest.nvml.mutations() == []
