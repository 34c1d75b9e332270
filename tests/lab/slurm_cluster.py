"""A real Slurm cluster with one node that runs, whose controller runs in the guest too."""

import re
import time
from contextlib import contextmanager

from .device_nodes import two_gpus_with_nodes
from .node import DAEMON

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
SelectTypeParameters=CR_CPU
SlurmctldParameters=enable_configless
RebootProgram=/bin/true
SchedulerParameters=batch_sched_delay=0,sched_interval=10
SlurmdParameters=config_overrides
MessageTimeout=30
GresTypes=gpu
PartitionName=all Nodes=gpu01 Default=YES
NodeName=gpu02 NodeHostname=other NodeAddr=198.51.100.1 Port=7000
NodeName=gpu01 NodeHostname=dgx-lab NodeAddr=198.51.100.1 CPUs=4 Gres={gres}
"""
GRES = "gpu:1g.18gb:1,gpu:3g.71gb:1,gpu:h200:1"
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
        if found is None:
            return "", ""
        # A reason can stay on a node that is back in service.
        return found[1], (found[2] or "") if re.search("DRAIN|DOWN", found[1]) else ""

    def settled_state(self):
        """An undrain marks the node NOT_RESPONDING until slurmd has answered the controller."""
        self.until(lambda: "NOT_RESPONDING" not in self.state()[0])
        return self.state()

    def reload_as_told(self, cure):
        """Until the controller has the new slurm.conf, and has heard from slurmd."""
        if cure.endswith("restart slurmctld"):
            self.guest.run("systemctl restart slurmctld")
            self.until(lambda: "INVALID_REG" in self.state()[0])
        else:
            assert cure.endswith("run `scontrol reconfigure`")
            started = "scontrol show node gpu01 | grep -o 'SlurmdStartTime=.*'"
            before = self.guest.run(started).stdout
            self.guest.run("scontrol reconfigure")
            self.until(lambda: self.guest.run(started, check=False).stdout not in ("", before))

    def until(self, condition):
        """Looks seldom, as each look takes time from the guest's one processor."""
        self.guest.wait_for(lambda: condition() or time.sleep(4), timeout=900)

    def wait_for(self, state, reason=""):
        self.until(lambda: self.state() == (state, reason))

    def has(self, path, text):
        return self.guest.run(f"grep -q '{text}' {path}", check=False).returncode == 0

    def start_job(self, gres="gpu:3g.71gb:1", log="log", on="gpu01"):
        """It runs nothing on its devices, and notes which it was given."""
        script = f"echo started on $CUDA_VISIBLE_DEVICES; read word <{log}.go; echo $word"
        job = self.guest.run(
            f"cd /run/lab-slurm; rm -f {log}.go {log}; mkfifo {log}.go;"
            f" sbatch --parsable -w {on} -o {log} --gres={gres} --wrap '{script}'"
        ).stdout.strip()
        self.until(lambda: self.has(f"/run/lab-slurm/{log}", "started"))
        return job

    def finish(self, log="log"):
        self.guest.run(f"echo finished >/run/lab-slurm/{log}.go")
        self.until(lambda: self.has(f"/run/lab-slurm/{log}", "finished"))

    def state_of(self, job):
        return re.search(r"JobState=(\w+)", self.guest.run(f"scontrol show job {job}").stdout)[1]


@contextmanager
def running_cluster(guest, node, detected_as=None):
    """gres.conf lists the devices, or has AutoDetect if `detected_as` gives a Gres= for that."""
    cluster = Cluster(guest)
    with two_gpus_with_nodes(guest):
        try:
            guest.nvml.set_layout(0, "1g.18gb@0 3g.71gb@4")
            node.configure('[slurm]\nnode_name = "gpu01"\n')
            lines = ["AutoDetect=nvml"] if detected_as else node.gpud("show gres")["gres_conf"]
            guest.write("/etc/slurm/gres.conf", "".join(f"{line}\n" for line in lines))
            cluster.configure(detected_as or GRES)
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
                " rm -rf /{run,opt}/lab-slurm /etc/slurm/{slurm.conf,gres.*} /run/slurm/conf",
                timeout=240,
            )
