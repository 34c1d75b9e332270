"""From a guest that has neither gpud nor the tools for its storage, to a working node."""

import hashlib
import json
import os
import shlex
import shutil
import subprocess
import sys

import pytest
import yaml

from tests.fleet.test_cloud_init import files_of, write_awkward_files
from tests.storage.scenarios import SECRET, SECRET_FILE, whole_node

from . import debian, package, storage
from .cache import cached
from .driver_node import CONSENTS, FABRIC_MANAGER
from .driver_stack.versions import NEW
from .into_guest import upload
from .node import CONFIG, DAEMON, LabNode
from .package import NEXT_GPUD, PROGRAM
from .tools import CHECKOUT, LAB, run_on_host

TOOLS = "nfs-common open-iscsi cachefilesd"
# These must have the exact version of one of those.
LIBRARIES = "libnfsidmap1 libopeniscsiusr"
# The server's programs go on running once their packages are gone, with folders of their own.
SERVE = f"""
modprobe nfsd; mount -t nfsd nfsd /proc/fs/nfsd
mount -t tmpfs none /var/lib/nfs; cd /var/lib/nfs; mkdir sm sm.bak v4recovery; touch etab rmtab
{storage.SERVERS} network start; pkill -x rpc.statd
"""


def debians_packages(release):
    names = f"{TOOLS} {LIBRARIES}"
    download = f'cd "$1" && APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get download {names}'
    options = ["--variant=extract", f"--extract-hook={download}", release.suite]

    def fetch(folder):
        proxies, mirror = debian._host_proxies(), debian._host_mirror()
        run_on_host("mmdebstrap", *proxies, *options, folder / "apt", *mirror)
        for each in folder.glob("apt/*.deb"):
            each.rename(folder / each.name.replace("%3a", "."))
        shutil.rmtree(folder / "apt")
        run_on_host("env", "-C", folder, "sh", "-c", "dpkg-scanpackages . >Packages")

    inputs = [debian.debian_root(release).parent.name, *options]
    return cached(f"storage-tools-{release.name}", map(str.encode, inputs), fetch)


def strip(guest, folder):
    """Leaves it its servers, and a repository of which apt has no list yet."""
    guest.write(storage.SERVERS, (LAB / "storage_servers.sh").read_text(), mode=0o755)
    guest.write("/srv/luns/secret", SECRET)
    storage._make_disks(guest, folder)
    guest.run(f"unshare --mount sh -ec {shlex.quote(SERVE)}", timeout=600)
    # The guest boots from outside, and under emulation a new initramfs takes minutes.
    guest.write("/etc/initramfs-tools/update-initramfs.conf", "update_initramfs=no\n")
    guest.run(f"dpkg --purge nfs-kernel-server {TOOLS}", timeout=900)
    assert not guest.run("type -p mount.nfs iscsiadm cachefilesd gpud", check=False).stdout
    for path in debians_packages(guest.release).iterdir():
        upload(guest, f"/srv/debian/{path.name}", path.read_bytes())
    guest.write("/etc/apt/sources.list.d/debian.list", "deb [trusted=yes] file:/srv/debian ./\n")
    guest.write(SECRET_FILE, f"{SECRET}\n", mode=0o600)


def fleet_install(guest, folder, deb, *words):
    ssh = [sys.executable, "-m", "tests.lab.into_guest", guest.console_log.parent]
    # The agent has one line.
    guest._machine.disconnect()
    done = subprocess.run(
        [sys.executable, "-m", "gpud", "fleet", "install", deb, "--yes", "--json", *words],
        env={**os.environ, **package.reaching(folder, ssh), "GPUD_STATE_DIR": str(folder)},
        cwd=CHECKOUT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def test_one_command_brings_gpud_and_the_storage_and_an_upgrade_disturbs_nothing(
    fresh_guest, tmp_path
):
    guest, node = fresh_guest, LabNode(fresh_guest)
    deb = package.built("--python", guest.release.python)
    strip(guest, tmp_path)
    (tmp_path / "cluster.toml").write_text(f"version = 1\n{whole_node()}")
    options = ("-c", tmp_path / "cluster.toml", "--allow", "packages", "--timeout", "50m")

    told = fleet_install(guest, tmp_path, deb, *options)
    assert told["installed"] == told["started"] == told["apply"]["in_sync"] == ["dgx-lab"]
    mounts = "for path in /data /scratch /fast /raid; do findmnt -no FSTYPE $path; done"
    assert guest.run(mounts).stdout.split() == ["nfs4", "ext4", "xfs", "ext4"]
    guest.run("echo hello | tee /data/a /scratch/a /fast/a && grep hello /srv/data/a")
    guest.run("grep -w yes /proc/fs/nfsfs/volumes && pidof cachefilesd && ls /raid/cache/cache")
    guest.wait_for(lambda: node.show(DAEMON, "StatusText").startswith("in sync"), 600)
    assert fleet_install(guest, tmp_path, deb, *options)["up_to_date"] == ["dgx-lab"]

    guest.run("cd /data; systemd-run --same-dir --unit=job sleep infinity")
    before = node.show(DAEMON, "MainPID"), node.show("job", "MainPID")
    node.mark_journal()
    fleet_install(guest, tmp_path, package.next_version(deb, tmp_path), *options)
    guest.wait_for(lambda: node.show(DAEMON, "MainPID") not in (before[0], "0"), 600)
    guest.wait_for(lambda: node.show(DAEMON, "StatusText").startswith("in sync"), 600)
    assert NEXT_GPUD in node.journal()
    assert "Traceback" not in node.journal()

    guest.run("dpkg --purge gpud-reconcile", timeout=600)
    guest.wait_for(lambda: node.show(DAEMON, "ActiveState") == "inactive", 300)
    assert node.reloads() == 0
    assert node.show("job", "MainPID") == before[1]
    guest.run(
        f"grep hello /data/a && test -s /var/lib/gpud-reconcile/ledger.json -a ! -L {PROGRAM}"
    )


def first_boot(guest, deb, *words):
    """Writes the user-data's files as cloud-init does. Returns the commands that it would run."""
    upload(guest, "/srv/www/gpud.deb", deb.read_bytes())
    guest.run("systemd-run python3 -m http.server --bind 127.0.0.1 --directory /srv/www 8080")
    checksum = hashlib.sha256(deb.read_bytes()).hexdigest()
    url = ("--package", "http://127.0.0.1:8080/gpud.deb", "--sha256", checksum)
    text = run_on_host(sys.executable, "-m", "gpud", "cloud-init", *url, *words)
    config, files = yaml.safe_load(text), files_of(text)
    for each in config["write_files"]:
        guest.write(each["path"], files[each["path"]], int(each["permissions"], 8))
    return "\n".join(map(shlex.join, config["runcmd"]))


@pytest.mark.guests("debian13")
def test_the_user_datas_commands_bring_gpud_the_file_and_the_service(fresh_guest, tmp_path):
    guest, node = fresh_guest, LabNode(fresh_guest)
    files = write_awkward_files(tmp_path)
    deb = package.built("--python", guest.release.python)
    guest.run(first_boot(guest, deb, "-c", tmp_path / "site.toml"), timeout=1800)
    motd = files["/etc/gpud/files/motd"].decode()
    assert guest.read("/etc/f0") == motd
    assert node.show(DAEMON, "ActiveState") == "active"
    guest.run("rm /etc/f0")
    guest.wait_for("test -e /etc/f0", 600)
    assert "first boot" in guest.run(f"{PROGRAM} history", timeout=300).stdout


def test_the_daemon_finishes_what_user_data_began_before_a_drivers_reboot(driver_node, tmp_path):
    guest = driver_node.guest
    (tmp_path / "site.toml").write_text(f'{guest.read(CONFIG)}\n[driver]\nversion = "{NEW}"\n')
    layout = guest.nvml.layout(0)
    driver_node.gpud("uninstall")
    # The ledger stays. Without it, the MIG instances that this guest has would block the reboot.
    guest.run("rm -r /opt/gpud /usr/local/bin/gpud /etc/gpud")
    deb = package.built("--python", guest.release.python)
    commands = first_boot(guest, deb, "-c", tmp_path / "site.toml", "--allow", CONSENTS)
    # As cloud-init's own unit is, this one is stopped by the reboot.
    guest.run(f"systemd-run --unit=first-boot -p KillMode=process sh -c {shlex.quote(commands)}")

    def is_over():
        if not guest.own_reboots:
            said = guest.run("journalctl -q -o cat -u first-boot", check=False).stdout
            assert "blocked:" not in said
        return guest.own_reboots and driver_node.show(DAEMON, "StatusText").startswith("in sync")

    guest.wait_through_reboots(is_over, 2400)
    assert (guest.own_reboots, guest.read("/sys/module/nvidia/version").strip()) == (1, NEW)
    assert driver_node.show(FABRIC_MANAGER, "ActiveState") == "active"
    assert guest.nvml.layout(0) == layout
    driver_node.slurm.wait_for("IDLE")
