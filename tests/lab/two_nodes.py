"""A real Slurm cluster of three hosts in one guest: gpu01, gpu02 and the controller, login1.

gpu01 is the guest itself. gpu02 is a second slurmd with device files of its own. The guest sees
all processes, so that slurmd and its steps run under other names, which gpu01's gpud overlooks.
login1 has a systemd, a root folder and processes of its own.
"""

import re
import shlex
from contextlib import contextmanager

from .device_nodes import two_gpus_with_nodes
from .node import DAEMON, LabNode
from .releases import DEBIAN_12
from .slurm_cluster import Cluster
from .tools import LAB

ADDRESS = "198.51.100.1"
NODES_CONF = "/etc/slurm/nodes.conf"
SLURM_CONF = f"""\
ClusterName=lab
SlurmctldHost=login1({ADDRESS})
SlurmUser=slurm
StateSaveLocation=/run/lab-slurm/controller
SlurmdSpoolDir=/run/lab-slurm/node
SlurmdPidFile=/run/lab-slurm/node/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmctldParameters=enable_configless
SchedulerParameters=batch_sched_delay=0,sched_interval=10
SlurmdParameters=config_overrides
MessageTimeout=30
# Scenarios set the clock forward by hours.
SlurmdTimeout=0
MaxNodeCount=8
GresTypes=gpu
Include nodes.conf
PartitionName=all Nodes=ALL Default=YES
"""
SHARED_LINE = f"""\
# The GPU servers
NodeName=gpu[01-02] NodeHostname=dgx-lab,gpu02 NodeAddr={ADDRESS},{ADDRESS} Port=[7001-7002] \
CPUs=4 Gres={{gres}}  # rack 1
"""
SECOND_ALONE = f"NodeName=gpu02 NodeAddr={ADDRESS} Port=7002 CPUs=4 Gres=gpu:h200:1\n"
BOTH_ALONE = f"""\
NodeName=gpu01 NodeHostname=dgx-lab NodeAddr={ADDRESS} CPUs=4 Gres={{gres}}
{SECOND_ALONE}"""
GRES_CONF = """\
NodeName=gpu01 AutoDetect=nvml
NodeName=gpu02 Name=gpu Type=h200 File=/opt/lab-slurm/gpu02/nvidia0
NodeName=gpu02 Name=gpu Type={slice_type} File=/opt/lab-slurm/gpu02/nvidia[1-2]
"""
# Slurm's programs go by their first argument, and the kernel names a process after its file.
_STEP = '#!/bin/bash\nexec -a slurmstepd /opt/lab-slurm/gpu02/gpu02-step "$@"\n'
_SECOND_NODE = """\
hostname gpu02
mkdir -p /run/slurm && mount -t tmpfs none /run/slurm
mount -t tmpfs -o mode=755 none /run/lab-slurm/node
cd /opt/lab-slurm/gpu02
exec -a slurmd $PWD/gpu02-daemon -D -s -d $PWD/step "$@"
"""


class Login:
    """login1, with the `run`, `read` and `write` of a guest."""

    def __init__(self, guest):
        self._guest = guest
        self.wait_for = guest.wait_for
        self._init = ""

    def boot(self, conf_folder):
        self._guest.write("/opt/lab-slurm/login_node.sh", (LAB / "login_node.sh").read_bytes())
        self._init = self._guest.run(
            "systemd-run -q --unit login1 -p Delegate=yes -p KillSignal=KILL"
            " -p SuccessExitStatus=KILL unshare --fork --pid --mount --uts --cgroup"
            f" sh /opt/lab-slurm/login_node.sh {conf_folder};"
            " until pgrep -x systemd -P $(systemctl show --value -p MainPID login1); do"
            " systemctl -q is-active login1 || exit; sleep 1; done"
        ).stdout.strip()

    def run(self, command, check=True, timeout=120):
        enter = f"nsenter --target {self._init} --pid --mount --uts"
        return self._guest.run(f"{enter} bash -c {shlex.quote(command)}", check, timeout)

    def run_gpud(self, words, timeout=400):
        return self.run(f"gpud {words}", False, timeout)

    def read(self, path):
        return self._guest.read(f"/proc/{self._init}/root{path}")

    def write(self, path, text, mode=None):
        self._guest.write(f"/proc/{self._init}/root{path}", text, mode)


class TwoNodes(Cluster):
    def __init__(self, guest):
        super().__init__(guest)
        self.login = Login(guest)
        self.controller = LabNode(self.login)
        # Before 23.02.6, Slurm names a MIG device after its usable memory.
        self.restarts = guest.release == DEBIAN_12
        self.slice_type = "3g.70gb" if self.restarts else "3g.71gb"
        self.sliced = f"gpu:h200:1,gpu:{self.slice_type}:2"

    def start_second_node(self, *options):
        self.guest.write("/opt/lab-slurm/gpu02/start", _SECOND_NODE)
        self.guest.write("/opt/lab-slurm/gpu02/step", _STEP, 0o755)
        self.guest.run(
            "cd /opt/lab-slurm/gpu02 && for n in 0 1 2; do mknod nvidia$n c 195 10$n; done"
            " && cp /usr/sbin/slurmd gpu02-daemon && cp /usr/sbin/slurmstepd gpu02-step"
            " && systemd-run --unit gpu02 -p Delegate=yes"
            f" unshare --uts --mount bash $PWD/start {' '.join(options)}"
        )

    def is_idle(self, node="gpu01"):
        return self.shown("State", node) in ("IDLE", "IDLE+DYNAMIC_NORM")

    def shown(self, key, node="gpu01"):
        said = self.guest.run(f"scontrol show node {node}", check=False).stdout
        found = re.search(rf"\s{key}=(\S*)", said)
        return found[1] if found else ""


@contextmanager
def two_nodes(guest, nodes_conf=SHARED_LINE, configless=False, slurmd_options=""):
    """All hosts share /etc/slurm, as over NFS, unless the nodes are configless.

    gpu01 begins with two slices on GPU 0, and GPU 1 whole.
    """
    cluster = TwoNodes(guest)
    folder = "/opt/lab-slurm/conf" if configless else "/etc/slurm"
    server = f"--conf-server {ADDRESS}" if configless else ""
    options = slurmd_options.format(gres=cluster.sliced)
    with two_gpus_with_nodes(guest):
        try:
            guest.write(f"{folder}/slurm.conf", SLURM_CONF)
            guest.write(f"{folder}/nodes.conf", nodes_conf.format(gres=cluster.sliced))
            guest.write(f"{folder}/gres.conf", GRES_CONF.format(slice_type=cluster.slice_type))
            guest.nvml.set_layout(0, "3g.71gb@0 3g.71gb@4")
            guest.write("/etc/default/slurmd", f'SLURMD_OPTIONS="{server} {options}"\n')
            guest.write(
                "/run/systemd/system/slurmd.service.d/a.conf", "[Unit]\nConditionPathExists=\n"
            )
            guest.run(
                f"ip link add slurm0 up type dummy && ip addr add {ADDRESS}/24 dev slurm0"
                " && mkdir -p /run/lab-slurm/node && systemctl start munge"
            )
            cluster.login.boot(folder)
            guest.wait_for(lambda: cluster.login.run("scontrol ping", False).returncode == 0, 300)
            cluster.start_second_node(server)
            guest.run("systemctl start slurmd")
            cluster.until(lambda: cluster.is_idle() and cluster.is_idle("gpu02"))
            yield cluster
        finally:
            guest.run(
                f"systemctl stop {DAEMON} slurmd gpu02 login1 munge;"
                " systemctl kill -s KILL slurmd '*slurmstepd.scope'; ip link del slurm0;"
                " rm -rf /{run,opt}/lab-slurm /etc/slurm/{slurm,nodes,gres}.conf /run/slurm/conf"
                " /etc/default/slurmd /run/systemd/system/slurmd.service.d",
                timeout=240,
            )
