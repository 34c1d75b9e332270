"""A simulated Slurm cluster in which every machine has its own gpud."""

from contextlib import suppress

from gpud.sim import dgx_os, slurm_cluster
from gpud.sim import slurm as sim
from gpud.sim.state import NodeState
from gpud.sim.workloads import SimJob, SimSlurm
from tests.support.node import Crash, Node, mig
from tests.work.nodes import DRAIN, held_devices, laid_out

NODES_CONF = "/etc/slurm/nodes.conf"
LINES = "NodeName=dgx[01-03] NodeAddr=10.0.0.[1-3] CPUs=8 Gres=gpu:h200:2,shard:4  # rack 1\n"
OPTIONS = """# SLURMD_OPTIONS="--conf Gres=gpu:8"
SLURMD_OPTIONS="-Z --conf-server login1 --conf 'CPUs=8 Gres=gpu:h200:2,shard:4 Feature=a'"
"""
OLD, NEW = (22, 5, 8), (24, 11, 5)
DAY, NIGHT = mig('["3g", "3g"]'), mig(None)
BY_DAY = "gpu:h200:1,gpu:3g.71gb:2"


class Site:
    def __init__(self, files="configless", version=NEW, controller="login1", dynamic=False):
        self.section = f'[slurm]\ncontroller = "{controller}"\nnodes_conf = "{NODES_CONF}"\n'
        self.nodes = {name: laid_out(None, name=name) for name in ("dgx01", "dgx02", "dgx03")}
        self.hosts = dict(self.nodes)
        if controller not in self.hosts:
            self.hosts[controller] = Node(state=NodeState("login", [], modules=[]), name=controller)
        self.head, self.controller = self.hosts[controller], controller
        self.bodies = dict.fromkeys(self.hosts, "")
        machines = [each.machine for each in self.hosts.values()]
        self.slurm = slurm_cluster.Cluster(self.head.machine, machines, files)
        for name, node in self.hosts.items():
            node.machine.cluster = self.slurm
            node.state.slurm = SimSlurm(name if name in self.nodes else "", "", version=version)
            if files == "configless" and node is not self.head:
                node.state.slurm.folder = slurm_cluster.CACHE
                continue
            conf = "GresTypes=gpu\nInclude nodes.conf\nPartitionName=all Nodes=ALL\n"
            node.machine.put_file(slurm_cluster.CONF, conf)
            node.machine.put_file(
                NODES_CONF,
                LINES.replace("[01-", "[02-").replace("[1-", "[2-") if dynamic else LINES,
            )
            node.machine.put_file(sim.GRES_CONF, "AutoDetect=nvml\n")
        if dynamic:
            self.nodes["dgx01"].machine.put_file(sim.DEFAULTS, OPTIONS)
            self["dgx01"].dynamic, self["dgx01"].is_known = True, False
        command = "/usr/sbin/slurmctld -D $SLURMCTLD_OPTIONS"
        dgx_os.add_service(self.head.machine, sim.SLURMCTLD, command=command)
        for node in self.nodes.values():
            dgx_os.add_service(node.machine, sim.SLURMD, command="/usr/sbin/slurmd $SLURMD_OPTIONS")
        self.slurm.loads = 1

    def __getitem__(self, name):
        return self.nodes[name].state.slurm

    @property
    def text(self):
        return self.head.machine.text(NODES_CONF)

    def plan(self, name, **options):
        return self.hosts[name].plan(self.bodies[name] + self.section, **options)

    def turn(self, name, seconds=10, trigger="daemon"):
        """One pass of that machine's daemon, unless it is killed in it."""
        now = max(each.machine.clock for each in self.hosts.values()) + seconds
        for each in self.hosts.values():
            each.machine.clock = now
        allow = DRAIN if name in self.nodes else ()
        with suppress(Crash):
            return self.hosts[name].apply(
                self.bodies[name] + self.section, allow=allow, trigger=trigger
            )

    def switch(self, name, body):
        self.bodies[name] = body
        return self.turn(name)

    def settle(self, rounds=2, seconds=10):
        for _ in range(rounds):
            for name in (self.controller, *filter(self.bodies.get, self.nodes)):
                self.turn(name, seconds)

    def start_job(self, name, gpus=True, state="RUNNING"):
        """Slurm gives it the first device that slurmd found, be that there or not."""
        own = self[name]
        number = 1 + sum(each.state.last_serial for each in self.hosts.values())
        self.head.state.next_serial()
        own.jobs.append(SimJob(number, "alice", own.positions[:1] if gpus else [], state))
        return own.jobs[-1]

    def serves(self, name):
        """It is in service, and Slurm hands out exactly the devices that it has."""
        own, devices = self[name], held_devices(self.nodes[name])
        counts = len(sim.counted_types(own.gres)) == len(devices)
        in_service = own.is_known and not (own.drained or own.invalid)
        return in_service and counts and {*own.positions} == devices
