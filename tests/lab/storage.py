"""The guest's storage servers. They run at boot too, ahead of anything that mounts."""

import gzip
import struct

import pytest

from tests.storage.scenarios import SECRET, SECRET_FILE

from .tools import LAB, run_on_host

SERVERS = "/opt/lab/storage-servers"
_UUID = "6b1f0c52-7d3e-4a90-b8a4-2f5e9c1d7a03"
_UNIT = f"""\
[Unit]
DefaultDependencies=no
After=local-fs.target systemd-udevd.service
Before=network.target network-online.target remote-fs-pre.target iscsid.service

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart={SERVERS} boot

[Install]
WantedBy=sysinit.target
"""
_CLEAN = """
systemctl stop gpud-reconcile '*.automount'; pkill -x cachefilesd
findmnt -rno TARGET | grep -E '^/(data|scratch|fast|raid|mnt/)' | tac |
    while read -r path; do umount -l "$(printf %b "$path")"; done
multipath -F; systemctl stop multipathd multipathd.socket
iscsiadm -m node -u; rm -rf /etc/iscsi/nodes/* /etc/systemd/system/cachefilesd.service.d
cp -a /srv/luns/saved/. /; rm -rf /{data,scratch,fast,raid} /mnt/*; true
"""


def _ext4(folder, label):
    """All are equal in size and have one UUID, as clones do."""
    image = folder / label
    run_on_host("mkfs.ext4", "-q", "-L", label, "-U", _UUID, image, "8M")
    return image.read_bytes()


def _partitioned(content):
    entry = struct.pack("<4xB3xII", 0x83, 2048, len(content) // 512)
    return (bytes(446) + entry + bytes(48) + b"\x55\xaa").ljust(1 << 20, b"\0") + content


def _make_disks(guest, folder):
    images = {"tcp0": "first", "tcp1": "second", "raid": "raid", "multi0": "part"}
    for name, label in images.items():
        image = _ext4(folder, label)
        guest.write(
            f"/srv/luns/{name}.gz", gzip.compress(_partitioned(image) if label == "part" else image)
        )
    guest.run(
        f"{SERVERS} disks && mkdir /srv/luns/saved &&"
        " cp --parents /etc/{fstab,cachefilesd.conf,default/cachefilesd} /srv/luns/saved",
        timeout=300,
    )


@pytest.fixture(scope="module")
def storage_servers(guest, tmp_path_factory):
    guest.write(SERVERS, (LAB / "storage_servers.sh").read_text(), mode=0o755)
    guest.write("/etc/systemd/system/lab-storage.service", _UNIT)
    guest.write("/srv/luns/secret", SECRET)
    if guest.run("test -d /srv/luns/saved", check=False).returncode:
        _make_disks(guest, tmp_path_factory.mktemp("disks"))
    guest.run("rm -f /srv/luns/down; systemctl enable --no-reload --now lab-storage", timeout=300)
    yield
    guest.run(f"{SERVERS} stop; systemctl disable --no-reload --now lab-storage")


@pytest.fixture
def storage(guest, storage_servers, node):
    """The servers are up, and whatever a scenario mounts or logs in to is gone afterwards."""
    guest.write(SECRET_FILE, f"{SECRET}\n", mode=0o600)
    yield
    guest.run(_CLEAN, timeout=300)
    guest.run("ls /etc/rc2.d/S*cachefilesd || systemctl enable --no-reload cachefilesd")
