"""A MIG change on a node of a real Slurm cluster, whose controller runs in the guest too."""

import re
import time

import pytest

from gpud.kinds.slurm.drain import REASON

from .device_nodes import two_gpus_with_nodes
from .node import DAEMON, STATUS, actions

pytestmark = pytest.mark.guests("debian12", "debian13")

SLURM_CONF = """\
ClusterName=lab
SlurmctldHost=dgx-lab(198.51.100.1)
SlurmUser=slurm
StateSaveLocation=/run/lab-slurm/controller
SlurmdSpoolDir=/run/lab-slurm/node
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_interval=10
SlurmdParameters=config_overrides
MessageTimeout=30
GresTypes=gpu
PartitionName=all Nodes=ALL Default=YES
NodeName=gpu01 NodeHostname=dgx-lab NodeAddr=198.51.100.1 CPUs=2 Gres={gres}
"""
GRES = "gpu:1g.18gb:1,gpu:3g.71gb:1,gpu:h200:1"
KEEP_GRES_CONF = '[slurm]\ngres_conf = "/etc/slurm/gres.conf"\n'
UNATTENDED = '[policy]\nallow = ["drain"]\n'
BEFORE = [("1g.18gb", 0, (1,)), ("3g.71gb", 4, (3,))]
AFTER = [("3g.71gb", 0, (3,)), ("1g.18gb", 4, (1,))]


def mig(layout):
    tables = ", ".join(f'{{ profile = "{name}", start = {start} }}' for name, start, _ in layout)
    return f"[[mig]]\ngpus = 0\ninstances = [{tables}]\n"


class Cluster:
    def __init__(self, guest):
        self.guest = guest

    def configure(self, gres):
        self.guest.write("/etc/slurm/slurm.conf", SLURM_CONF.format(gres=gres))

    def state(self):
        said = self.guest.run("scontrol show node gpu01", check=False).stdout
        found = re.search(r"(?s) State=(\S+).*?(?:Reason=(.*?) \[|$)", said)
        return (found[1], found[2] or "") if found else ("", "")

    def until(self, condition):
        """Looks seldom, as each look takes time from the guest's one processor."""
        self.guest.wait_for(lambda: condition() or time.sleep(4), timeout=900)

    def wait_for(self, state, reason=""):
        self.until(lambda: self.state() == (state, reason))

    def has(self, path, text):
        return self.guest.run(f"grep -q '{text}' {path}", check=False).returncode == 0

    def start_job(self):
        """It holds the 3g, and runs nothing on it."""
        job = self.guest.run(
            "cd /run/lab-slurm; rm -f go log; mkfifo go; sbatch --parsable -o log"
            " --gres=gpu:3g.71gb:1 --wrap 'echo started; read word <go; echo $word'"
        ).stdout.strip()
        self.until(lambda: self.has("/run/lab-slurm/log", "started"))
        return job

    def finish(self):
        self.guest.run("echo finished >/run/lab-slurm/go")
        self.until(lambda: self.has("/run/lab-slurm/log", "finished"))

    def state_of(self, job):
        return re.search(r"JobState=(\w+)", self.guest.run(f"scontrol show job {job}").stdout)[1]


@pytest.fixture
def slurm(guest, node):
    cluster = Cluster(guest)
    with two_gpus_with_nodes(guest):
        try:
            guest.nvml.set_layout(0, "1g.18gb@0 3g.71gb@4")
            node.configure('[slurm]\nnode_name = "gpu01"\n')
            lines = node.gpud("show gres")["gres_conf"]
            guest.write("/etc/slurm/gres.conf", "".join(f"{line}\n" for line in lines))
            cluster.configure(GRES)
            guest.run(
                "ip link add slurm0 up type dummy && ip addr add 198.51.100.1/24 dev slurm0"
                " && install -d -o slurm /run/lab-slurm/controller"
                " && systemctl start munge slurmctld slurmd"
            )
            cluster.wait_for("IDLE")
            yield cluster
        finally:
            guest.run(
                f"systemctl stop {DAEMON} applying slurmd slurmctld munge;"
                " systemctl kill -s KILL slurmd '*slurmstepd.scope'; ip link del slurm0;"
                " rm -rf /{run,opt}/lab-slurm /etc/slurm/{slurm,gres}.conf",
                timeout=240,
            )


def test_a_job_without_a_gpu_process_finishes_untouched_though_the_daemon_is_killed(
    guest, node, slurm
):
    job = slurm.start_job()
    node.configure(UNATTENDED + KEEP_GRES_CONF + mig(AFTER))
    [blocked] = node.apply(status=3)["blocked"]
    assert f"Slurm job {job} (root)" in blocked["reason"]
    assert (blocked["fix"], slurm.state()) == ("apply with --allow drain", ("MIXED", ""))

    # Each of these commands kills the daemon the first time that it has done its work.
    for program, words in (("scontrol", "State=DRAIN|State=UNDRAIN"), ("systemctl", "restart")):
        guest.write(
            f"/opt/lab-slurm/{program}",
            f'#!/bin/sh\n/usr/bin/{program} "$@" || exit\nword=$(echo "$*" | grep -Eo "{words}")\n'
            '[ "$word" ] && mkdir "/run/lab-slurm/killed/$word" && kill -9 $PPID\nexit 0\n',
            0o755,
        )
    guest.run("mkdir /run/lab-slurm/killed")
    guest.write(
        f"/etc/systemd/system/{DAEMON}.d/lab.conf",
        "[Service]\nRestartSec=0\nTimeoutStartSec=15min\nEnvironment=PATH=/opt/lab-slurm:/usr/bin\n",
    )
    node.gpud("install")
    slurm.wait_for("MIXED+DRAIN", REASON)
    slurm.until(lambda: slurm.has(STATUS, f"waiting for Slurm job {job}"))
    assert guest.nvml.layout(0) == BEFORE

    slurm.finish()
    slurm.until(lambda: slurm.state() == ("IDLE", "") and slurm.has(STATUS, '"converged": true'))
    assert guest.nvml.layout(0) == AFTER
    assert guest.run("ls /run/lab-slurm/killed").stdout.split() == [
        "State=DRAIN",
        "State=UNDRAIN",
        "restart",
    ]
    shown = node.gpud("show gres")
    assert sorted(guest.read("/etc/slurm/gres.conf").splitlines()) == sorted(shown["gres_conf"])
    slurm.start_job()


def test_apply_waits_and_an_administrators_drain_made_meanwhile_stays(guest, node, slurm):
    job = slurm.start_job()
    node.configure(KEEP_GRES_CONF + mig(AFTER))
    guest.run(
        "systemd-run --unit applying -p RemainAfterExit=yes"
        " -p StandardError=file:/run/lab-slurm/progress gpud apply --yes --allow drain"
    )
    slurm.until(lambda: slurm.has("/run/lab-slurm/progress", f"waiting for Slurm job {job}"))
    guest.run("scontrol update NodeName=gpu01 State=DRAIN Reason='fan 3 is failing'")

    slurm.finish()
    slurm.until(lambda: node.show("applying", "SubState") != "running")
    assert slurm.state_of(job) == "COMPLETED"
    assert (node.show("applying", "ExecMainStatus"), guest.nvml.layout(0)) == ("0", AFTER)
    assert slurm.state() == ("IDLE+DRAIN", "fan 3 is failing")


def test_the_node_stays_drained_until_the_controller_has_the_line_that_the_plan_gave(
    guest, node, slurm
):
    gres = "gpu:7g.141gb:1,gpu:h200:1"
    body = mig([("7g.141gb", 0, None)]) + KEEP_GRES_CONF
    node.configure(body)
    assert f"`NodeName=gpu01 Gres={gres}`" in node.gpud("plan")["warnings"][0]
    result = node.apply("drain", status=3)
    assert "restart-slurmd" not in actions(result)
    assert f"Gres={gres}" in result["blocked"][0]["fix"]
    assert slurm.state() == ("IDLE+DRAIN", REASON)

    slurm.configure(gres)
    assert actions(node.apply(status=3)) == []
    guest.run("systemctl restart slurmctld")
    # The running slurmd registers again, with the old devices.
    slurm.wait_for("IDLE+DRAIN+INVALID_REG", REASON)
    assert actions(node.apply()) == ["restart-slurmd", "undrain-node"]
    assert slurm.state() == ("IDLE", "")
