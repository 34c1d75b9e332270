"""Nodes switch back and forth under Slurm, while jobs come and go and either gpud is killed."""

import os
import random

import pytest

from gpud.sim import slurm as sim
from tests.support.node import Crash
from tests.work.cluster import DAY, NEW, NIGHT, OLD, Site
from tests.work.nodes import held_devices

SITES = [
    {"version": NEW},
    {"version": OLD},
    {"version": NEW, "files": "shared", "controller": "dgx02"},
    {"version": (23, 2, 7), "files": "shared"},
    {"version": NEW, "dynamic": True},
]
SWITCHING = "dgx01", "dgx02"
SEEDS = int(os.environ.get("GPUD_TEST_EXAMPLES", 100)) // 10


class Life:
    def __init__(self, seed):
        self.dice = random.Random(seed)
        self.site = Site(**SITES[seed % len(SITES)])
        self.site.start_job("dgx03")

    def turn(self, name):
        """At any change the daemon may be killed, or be so slow that others act meanwhile."""
        dice, machine = self.dice, self.site.hosts[name].machine
        left, is_killed = dice.randint(1, 12 if name in SWITCHING else 4), dice.random() < 0.6

        def after(what):
            nonlocal left
            self.require_unharmed()
            left -= "/gpud-reconcile/" not in what or dice.random() < 0.3
            if left == 0:
                machine.after_change = lambda what: self.require_unharmed()
                if is_killed:
                    raise Crash
                self.meanwhile(name)

        machine.after_change = after
        self.site.turn(name)
        self.site.hosts[name].end_faults()
        if left == 0 and is_killed:
            self.meanwhile(name)

    def meanwhile(self, name):
        for other in self.dice.sample([*SWITCHING, self.site.controller], 3):
            if other != name:
                self.maybe_switch(other)
                self.site.turn(other)
                self.schedule()

    def maybe_switch(self, name):
        if name in SWITCHING and self.dice.random() < 0.5:
            self.site.bodies[name] = NIGHT if self.site.bodies[name] == DAY else DAY

    def schedule(self):
        """Slurm starts a job on any node that is in service."""
        site = self.site
        for name in SWITCHING:
            own = site[name]
            if own.is_known and not own.drained and sim.slurmd_runs(site.nodes[name].machine):
                assert site.serves(name)
                site.start_job(name, state=self.dice.choice(["RUNNING", "SUSPENDED", "COMPLETING"]))
        self.require_unharmed()

    def require_unharmed(self):
        """Nor would anyone who reloaded Slurm at this moment kill a job."""
        site = self.site
        assert (site.slurm.killed, site.slurm.doomed()) == ([], [])
        for name, node in site.nodes.items():
            assert {each for job in site[name].jobs for each in job.holds} <= held_devices(node)

    def end_jobs(self, chance):
        for name in SWITCHING:
            if self.dice.random() < chance:
                self.site[name].jobs.clear()


@pytest.mark.parametrize("seed", range(SEEDS))
def test_no_job_dies_and_every_switch_ends(seed):
    life = Life(seed)
    site = life.site
    site.switch("dgx01", DAY)
    for name in [site.controller, *SWITCHING, site.controller]:
        if name in SWITCHING:
            site.bodies[name] = NIGHT if site.bodies[name] == DAY else DAY
        life.turn(name)
        life.schedule()
        life.end_jobs(0.8)

    life.end_jobs(1)
    for _ in range(5):
        site.settle(1, seconds=60)
        if all(map(site.serves, site.nodes)):
            break
    life.require_unharmed()
    assert [site[name].reason for name in site.nodes if not site.serves(name)] == []
    for name in SWITCHING:
        assert site.nodes[name].gpus[0].mig == (site.bodies[name] == DAY)
    site.turn(site.controller, 60)
    assert (site.slurm.runs, site.slurm.loaded.files["nodes.conf"]) == (True, site.text)
    assert (len(site["dgx03"].jobs), site.head.store.load_ledger().pending) == (1, {})
