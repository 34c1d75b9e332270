"""A Slurm node whose driver came from packages, and what a scenario does to its upgrade."""

import json

from tests.nvml.state import FABRIC_COMPLETED

from .device_nodes import GPUS, make_device_nodes
from .driver_stack import repository
from .driver_stack.versions import ALL, OLD
from .node import CONFIG, DAEMON, STATUS, LabNode
from .slurm_cluster import BEFORE, GRES, SLURM_CONF, Cluster, mig
from .stock import NETWORK_UNIT

PREBUILT, DKMS = "prebuilt", "dkms"
CONSENTS = "drain,packages,reboot"
FABRIC_MANAGER = "nvidia-fabricmanager.service"
REPOSITORY = "/opt/lab/nvidia"
CHANGE_IS_UNDER_WAY = "grep -qs going_back /var/lib/gpud-reconcile/ledger.{json,journal}"

_SERVE = f"""\
#!/bin/sh
read -r _ path _
while read -r header && [ ${{#header}} -gt 1 ]; do :; done
file={REPOSITORY}$(busybox httpd -d "$(echo "$path" | sed s/+/%2b/g)")
[ -f "$file" ] || exec printf 'HTTP/1.0 404 Not Found\\r\\nContent-Length: 0\\r\\n\\r\\n'
printf 'HTTP/1.0 200 OK\\r\\nContent-Length: %s\\r\\n\\r\\n' "$(stat -c %s "$file")"
head -c 500 "$file"
[ ! -x /opt/lab/stop-here ] || /opt/lab/stop-here download "${{file##*/}}"
tail -c +501 "$file"
"""
_FILES = {
    "/etc/systemd/system/lab-network.service": NETWORK_UNIT,
    "/etc/systemd/system/lab-repository.service": "[Service]\n"
    "ExecStart=busybox nc -ll -p 8000 -e /bin/sh /opt/lab/serve\n"
    "[Install]\nWantedBy=multi-user.target\n",
    "/opt/lab/serve": _SERVE,
    "/etc/apt/sources.list": "deb [trusted=yes] http://127.0.0.1:8000 ./\n",
    "/etc/apt/apt.conf.d/lab": 'Acquire::http::Pipeline-Depth "0";\n',
    # Nothing reaches the disk because time has passed, so a power cut loses all that it can.
    "/etc/sysctl.d/lab.conf": "vm.dirty_writeback_centisecs = 0\n",
    "/etc/tmpfiles.d/lab-slurm.conf": "d /run/lab-slurm\n",
    # The controller reboots with the node. With -R it remembers the node as if it had stayed up.
    "/etc/default/slurmctld": "SLURMCTLD_OPTIONS=-R\n",
}
_STOP_HERE = """\
#!/bin/sh
case "$*" in {pattern}) ;; *) exit 0 ;; esac
rm /opt/lab/stop-here
sync /opt/lab
touch /run/stopped
while [ -e /run/stopped ]; do sleep 1; done
"""
_WRAPPER = """\
#!/bin/sh
[ ! -x /opt/lab/stop-here ] || /opt/lab/stop-here {program} "$@"
# What a killed gpud was about to run does not run.
kill -0 $PPID && exec /usr/bin/{program} "$@"
"""
_SERVICES = f"lab-network lab-repository {FABRIC_MANAGER} nvidia-dcgm munge slurmctld slurmd"
_BASE = mig(BEFORE) + '[slurm]\ngres_conf = "/etc/slurm/gres.conf"\n'


def driver_packages(family, version):
    """For apt-get in a shell. Ubuntu's are proprietary here, and NVIDIA's are open."""
    branch = version.partition(".")[0]
    shared = "{nvidia-utils,nvidia-kernel-common,libnvidia-compute}"
    if family == DKMS:
        parts = f"{{{shared}-{branch},nvidia-{{driver,dkms,kernel-source}}-{branch}-open}}"
        return f"{parts}={version}-*"
    return (
        f"{{{shared},nvidia-driver,nvidia-kernel-source}}-{branch}-server={version}-*"
        f" linux-modules-nvidia-{branch}-server-{{amd64,$(uname -r)}}=*+{ALL.index(version)}"
    )


def prepare(guest, family):
    """Saves the guest with two H200s in service, of which one has MIG, and gpud's daemon."""
    if guest.is_kept_ready():
        guest.restore()
        guest.install_gpud()
    else:
        guest.install_gpud()
        _install_the_old_driver(guest, family)
        _join_slurm(guest)
    node = DriverNode(guest)
    guest.run(f"systemctl stop {DAEMON}", check=False)
    node.start_daemon()
    guest.run("sync")
    guest.save()


def _install_the_old_driver(guest, family):
    guest.write("/tmp/repository.tar", repository(guest.release))
    for path, text in _FILES.items():
        guest.write(path, text)
    network = "doca-ofed" if family == PREBUILT else ""
    guest.reset_gpus(["H200-141GB"] * GPUS)
    guest.run(
        f"mkdir {REPOSITORY} && tar -xf /tmp/repository.tar -C {REPOSITORY}"
        # The image's own driver belongs to no package, and its dpkg never syncs.
        " && rmmod nvidia && rm -r /usr/bin/nvidia-smi /usr/lib/x86_64-linux-gnu/libnvidia-ml.so.1"
        " /lib/modules/*/updates /etc/dpkg/dpkg.cfg.d/lab"
        # Under emulation, each depmod would spend a long time on these.
        " /lib/modules/*/kernel/{net/{netfilter,sched,ipv4,ipv6,bridge},fs/nls}"
        " && find /lib/modules/*/kernel/drivers -name '*.ko*'"
        " ! -name 'dummy.*' ! -name 'virtio*' -delete"
        " && sysctl -p /etc/sysctl.d/lab.conf && systemd-tmpfiles --create lab-slurm.conf"
        " && systemctl start lab-repository && apt-get update"
        f" && apt-get install -y {driver_packages(family, OLD)} {network}"
        f" {{nvidia-fabricmanager,libnvidia-nscq}}-570={OLD}-1 && modprobe nvidia",
        timeout=1200,
    )
    make_device_nodes(guest)
    guest.nvml.reboot()


def _join_slurm(guest):
    node = DriverNode(guest)
    guest.nvml.set_layout(0, "1g.18gb@0 3g.71gb@4")
    node.configure('[slurm]\nnode_name = "gpu01"\n')
    lines = node.gpud("show gres")["gres_conf"]
    guest.write("/etc/slurm/gres.conf", "".join(f"{line}\n" for line in lines))
    lasting = SLURM_CONF.replace("/run/lab-slurm/controller", "/var/lib/slurm/slurmctld")
    guest.write("/etc/slurm/slurm.conf", lasting.format(gres=GRES))
    guest.run(
        f"SYSTEMCTL_SKIP_SYSV=1 systemctl enable {_SERVICES} && systemctl start lab-network"
        f" && systemctl start {_SERVICES}",
        timeout=400,
    )
    node.slurm.wait_for("IDLE")
    node.configure(_BASE)
    node.apply()


class DriverNode(LabNode):
    def __init__(self, guest):
        super().__init__(guest)
        self.slurm = Cluster(guest)

    def ask_for(self, version, more=""):
        self.configure(f'{_BASE}[driver]\nversion = "{version}"\n{more}')

    def begin_apply(self, allow=CONSENTS):
        """In the background. Like a login session, it is not stopped early in a shutdown."""
        words = "gpud apply --yes --json" + (f" --allow {allow}" if allow else "")
        self.guest.write("/opt/lab/note-status", "echo $EXIT_STATUS >/root/applied.status\n")
        self.guest.run(
            "rm -f applied.*; systemctl reset-failed applying 2>/dev/null;"
            " systemd-run --unit applying -p DefaultDependencies=no -p KillMode=process"
            " -p StandardOutput=file:/root/applied.json -p StandardError=file:/root/applied.log"
            f" -p ExecStopPost='/bin/sh /opt/lab/note-status' {words}"
        )

    def applied(self):
        """Its exit status and its JSON, once it has ended."""
        self.until("test -s applied.status")
        assert "Traceback" not in self.guest.read("/root/applied.log")
        status = int(self.guest.read("/root/applied.status"))
        return status, json.loads(self.guest.read("/root/applied.json"))

    def until(self, command, timeout=900):
        def succeeds():
            return self.guest.run(command, check=False).returncode == 0

        self.guest.wait_through_reboots(succeeds, timeout)

    def stop_at(self, pattern):
        """Has the node stand still, once, at what matches this pattern of the shell's.

        That is "download FILE" when half of it is sent, "SCRIPT PACKAGE VERSION" in dpkg, or a
        command line of systemctl or scontrol.
        """
        if (program := pattern.partition(" ")[0]) in ("systemctl", "scontrol"):
            self.guest.write(f"/usr/local/bin/{program}", _WRAPPER.format(program=program), 0o755)
        script = _STOP_HERE.format(pattern=pattern.replace(" ", "\\ "))
        self.guest.write("/opt/lab/stop-here", script, 0o755)
        # Only these, since a power cut is to lose what gpud has not synced.
        self.guest.run(
            f"sync /opt/lab/stop-here /opt/lab {CONFIG} $(find /usr/local/bin ! -type l)"
        )

    def wait_until_stopped(self):
        self.until("test -e /run/stopped")

    def go_on(self):
        self.guest.run("rm -f /run/stopped")

    def wait_until_settled(self):
        """Until nothing is under way, and Slurm's node is in service or is to stay drained."""
        self.until(
            "! systemctl -q is-active applying && ! pidof apt-get dpkg"
            f" && ! {CHANGE_IS_UNDER_WAY}"
            " && sinfo -h -n gpu01 -o '%T %E' | grep -E '^idle |stays drained|gpud; resume'"
            f" && test -s {STATUS}"
        )

    def driver(self):
        return json.loads(self.guest.run_gpud("driver --json").stdout)

    def assert_works_on(self, version):
        """By the kernel, dpkg and the GPUs, and not by what gpud says."""
        guest = self.guest
        said = guest.run(
            "cat /sys/module/nvidia/version; modinfo -F version nvidia nvidia_uvm;"
            " nv-fabricmanager --version; dpkg --audit; dpkg --verify $(dpkg-query -W"
            " -f '${db:Status-Status} ${Package}\\n' '*nvidia*' | sed -n 's/^installed //p')"
        ).stdout
        assert said.splitlines() == [*[version] * 3, f"Fabric Manager version is : {version}"]
        listed = guest.run("dpkg -l 'nvidia*' 'libnvidia*' | awk '/^.i/ { print $3 }'").stdout
        assert {each.partition("-")[0] for each in listed.split()} == {version}
        assert guest.run("nvidia-smi -L").stdout.count("NVIDIA H200") == GPUS
        assert [guest.nvml.fabric(gpu) for gpu in range(GPUS)] == [(FABRIC_COMPLETED, 0)] * GPUS
        assert guest.nvml.layout(0) == BEFORE
        guest.run(f"systemctl is-enabled {FABRIC_MANAGER}")
        for unit in (FABRIC_MANAGER, "nvidia-dcgm", "slurmd"):
            guest.run(f"systemctl is-active {unit}")

    def assert_in_service_on(self, version):
        self.assert_works_on(version)
        assert self.slurm.settled_state() == ("IDLE", "")
        self.slurm.start_job(log="after")
        self.slurm.finish(log="after")
