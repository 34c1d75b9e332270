"""A node whose driver is changed: by an administrator, through its boots, and by its daemon."""

import pickle
from functools import cache

from gpud.config import cluster
from gpud.core.loop import Reconciler
from gpud.core.steps import REPORT_BUG
from gpud.registry import REGISTRY
from gpud.review.applying import Apply
from gpud.review.proposal import Request
from gpud.sim import dgx_os, docker, packages, slurm
from gpud.sim.package_db import Database
from gpud.sim.units import FABRIC_MANAGER, fabric_manager_version
from tests.properties.service_cases import active
from tests.support.node import H200, QUIET, Node, mig, parse
from tests.work.nodes import join_slurm

OLD, NEW, NEWEST = "570.133.20", "575.57.08", "580.95.05"
CONSENTS = frozenset({"drain", "packages", "reboot"})
LAYOUT = mig('{ "3g.71gb" = 2 }')
BASE = LAYOUT + "[fabricmanager]\n"


def driver(version=NEW, more=""):
    return f'[driver]\nversion = "{version}"\n{more}\n'


def install(node, *words):
    """As an administrator would. Each word is a name, or "name=version"."""
    database = Database(node.machine)
    chosen = [
        next(each for each in database.listed(word.partition("=")[0]) if each.is_among([word]))
        for word in words
    ]
    assert database.carry_out(database.solve(chosen, (), ())) == []


def on_old_driver(origin="ubuntu", models=(H200, H200), nvswitches=4):
    node = Node(*models, nvswitches=nvswitches)
    state = node.state
    state.package_manager, state.ubuntu_archive = (
        "dnf" if origin == "rhel" else "apt",
        origin == "ubuntu",
    )
    node.machine.put_file("/boot/vmlinuz-6.8.0", "")
    node.machine.put_file("/lib/modules/6.8.0/build/Makefile", "")
    if nvswitches or state.switch_port:
        packages.install(node.machine, OLD)
    if origin == "rhel":
        parts = "cuda-drivers", "kmod-nvidia-latest-dkms", "nvidia-kernel-common", "nvidia-utils"
        install(node, *(f"{name}={OLD}" for name in (*parts, "libnvidia-compute")))
        install(node, "python3-dnf-plugin-versionlock")
    else:
        install(node, "nvidia-driver-570" + "-server" * (origin == "ubuntu"), "libnvidia-nscq-570")
    node.reboot()
    return node


@cache
def _racked(origin, in_slurm):
    node = on_old_driver(origin)
    dgx_os.add_monitors(node.machine)
    docker.install(node.machine)
    site = Site(node)
    site.apply(BASE)
    if in_slurm:
        join_slurm(node, "gpu:3")
        # A boot starts it after `restore`, which `Site.boot` sees to.
        node.systemctl("disable", slurm.SLURMD)
    return pickle.dumps((node.state, node.machine.clock))


def racked(origin="ubuntu", in_slurm=True):
    """On the old driver, with MIG on GPU 0, and `BASE` in force."""
    state, clock = pickle.loads(_racked(origin, in_slurm))
    node = Node(state=state)
    node.machine.clock = clock
    return Site(node)


class Site:
    def __init__(self, node):
        self.node, self.state, self.slurm = node, node.state, node.state.slurm
        self._booted = self._first_boot = node.state.boots

    @property
    def reboots(self):
        return self.state.boots - self._first_boot

    def plan(self, body, allow=CONSENTS, **options):
        return self.node.plan(body, allow=allow, **options)

    def apply(self, body, allow=CONSENTS, wait=False, should_stop=lambda: False):
        """As the command does, with the file coming into force."""
        self.node.machine.clock += 1
        request = Request(self.node.store, parse(body), "dgx01", frozenset(allow))
        applied = Apply(request, QUIET, should_stop).run(lambda _: None, lambda: None, wait=wait)
        return _without_bugs(applied.outcome)

    def boot(self):
        """What systemd runs, if the node has rebooted since the last look."""
        if self.state.boots > self._booted:
            self._booted = self.state.boots
            try:
                self.node.restore()
            finally:
                if self.slurm:
                    self.node.systemctl("start", slurm.SLURMD)

    def daemon_pass(self, allow=()):
        self.boot()
        self.node.machine.clock += 60
        store = self.node.store
        desired = cluster.parse(store.revisions.in_force(), "cluster.toml").desired("dgx01")
        reconciler = Reconciler(store, REGISTRY, desired, frozenset(allow), trigger="daemon")
        return _without_bugs(reconciler.apply(QUIET))

    def daemon_settles(self, allow=(), passes=60):
        """Returns the last plan."""
        for _ in range(passes):
            outcome = self.daemon_pass(allow)
            held = any("backing off" in why.reason for _, why in outcome.remaining.blocked)
            if not (outcome.results or outcome.remaining.awaited or held):
                break
        return outcome.remaining

    def works_on(self, version):
        """By the simulator's own state."""
        state = self.state
        parts = {v.partition("-")[0] for name, v in state.packages.items() if "nvidia" in name}
        return (
            (state.driver, state.driver_on_disk, state.driver_fault) == (version, version, None)
            and parts == {version}
            and not (state.packaging.half_done or state.boot.unbuilt)
            and state.boot.faults.get(version) != "gpus"
            and fabric_manager_version(state) == version
            and active(self.node, FABRIC_MANAGER)
            and all(gpu.registered and not gpu.nccl_broken for gpu in state.gpus)
            and self.node.layout() == "3g.71gb@0 3g.71gb@4"
        )

    @property
    def in_service(self):
        return not (self.slurm.drained or self.slurm.down)


def reasons(plan, resource="driver"):
    return " | ".join(why.reason for name, why in plan.blocked if name == resource)


def _without_bugs(outcome):
    assert [why.reason for _, why in outcome.remaining.blocked if why.fix == REPORT_BUG] == []
    return outcome
