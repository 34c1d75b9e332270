"""The guest's storage servers. They run at boot too, ahead of anything that mounts."""

import pytest

from tests.storage.scenarios import SECRET, SECRET_FILE

from .tools import LAB

SERVERS = "/opt/lab/storage-servers"
_UNIT = f"""\
[Unit]
DefaultDependencies=no
After=local-fs.target systemd-udevd.service
Before=network.target network-online.target remote-fs-pre.target iscsid.service

[Service]
Type=oneshot
RemainAfterExit=yes
KillMode=none
ExecStart={SERVERS} boot

[Install]
WantedBy=sysinit.target
"""
_CLEAN = """
systemctl stop gpud-reconcile cachefilesd '*.automount'
findmnt -rno TARGET | grep -E '^/(data|scratch|fast|raid|mnt/)' | tac |
    while read -r path; do umount -l "$(printf %b "$path")"; done
multipath -F; systemctl stop multipathd multipathd.socket
iscsiadm -m node -u; rm -rf /etc/iscsi/nodes/* /etc/systemd/system/cachefilesd.service.d
cp -a /srv/luns/saved/. /; rm -rf /{data,scratch,fast,raid} /mnt/*; true
"""


@pytest.fixture(scope="module")
def storage_servers(guest):
    guest.write(SERVERS, (LAB / "storage_servers.sh").read_text(), mode=0o755)
    guest.write("/etc/systemd/system/lab-storage.service", _UNIT)
    guest.write("/srv/luns/secret", SECRET)
    guest.run(
        f"test -e /srv/luns/raid || {SERVERS} disks; test -d /srv/luns/saved || {{"
        " mkdir /srv/luns/saved; cp --parents /etc/{fstab,cachefilesd.conf,default/cachefilesd}"
        " /srv/luns/saved; }; rm -f /srv/luns/down; systemctl enable --now lab-storage",
        timeout=300,
    )
    yield
    guest.run(f"{SERVERS} stop; systemctl disable --now lab-storage")


@pytest.fixture
def storage(guest, storage_servers, node):
    """The servers are up, and whatever a scenario mounts or logs in to is gone afterwards."""
    guest.write(SECRET_FILE, f"{SECRET}\n", mode=0o600)
    yield
    guest.run(_CLEAN, timeout=300)
    guest.run("systemctl enable cachefilesd")
