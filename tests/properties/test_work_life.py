"""Harmless, on a node whose devices are held by Slurm jobs and containers that run nothing."""

from contextlib import suppress

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from gpud.host.errors import HostError
from gpud.sim import docker
from gpud.sim import slurm as sim
from tests.properties import mig_cases
from tests.support import brute_force, scenes
from tests.support.node import A100, H200, Crash, Node, mig
from tests.work.nodes import held_devices, holding, join_slurm, laid_out, use_the_drivers_ids

GPUS = st.integers(0, 1)
CONSENTS = st.sampled_from(
    [{"drain", "containers"}, {"drain", "containers", "kill"}, {"drain"}, {"containers"}, set()]
)
THEIRS = "an administrator's"


class WorkLife(RuleBasedStateMachine):
    @initialize(model=st.sampled_from([A100, H200]), data=st.data())
    def rack(self, model, data):
        self.node = Node(model, model)
        for gpu in range(2):
            mig_cases.arrange(data.draw, self.node, gpu)
        use_the_drivers_ids(self.node)
        self.slurm = join_slurm(self.node, self.true_gres)
        self.entries = {}
        self.drained_by_hand = False
        self.start_container(data)
        self.allocate(data)

    @property
    def true_gres(self):
        count = len(held_devices(self.node))
        return f"gpu:{count}" if count else ""

    @property
    def body(self):
        return "".join(entry.text for entry in self.entries.values())

    @rule(data=st.data())
    def allocate(self, data):
        if devices := sorted(held_devices(self.node)):
            scenes.allocate(self.node.machine, [data.draw(st.sampled_from(devices))])

    @rule()
    def allocate_without_gpus(self):
        scenes.allocate(self.node.machine, [])

    @rule()
    def jobs_end(self):
        sim.end_jobs(self.node.state)

    @rule(data=st.data())
    def start_container(self, data):
        names = [
            name
            for number, gpu in enumerate(self.node.gpus)
            for device, _, _ in docker.mig_devices(gpu)
            for name in (f"{number}:{device.number}", device.uuid)
        ]
        name = data.draw(st.sampled_from([*names, "0", "all"]))
        docker.run(self.node.machine, f"c{self.node.state.next_serial()}", name)

    @rule()
    def administrator_drains(self):
        self.slurm.drained, self.slurm.reason, self.drained_by_hand = True, THEIRS, True

    @rule(answers=st.booleans())
    def controller_comes_and_goes(self, answers):
        self.slurm.answers = answers

    @rule()
    def controller_is_told_the_new_count(self):
        self.slurm.gres = self.true_gres

    @rule(gpu=GPUS, allow=CONSENTS, data=st.data())
    def edit_and_apply(self, gpu, allow, data):
        self.entries[gpu] = data.draw(mig_cases.entries(gpu, self.node.gpus[gpu].model))
        self.apply(allow, 0)

    @rule(allow=CONSENTS, crash_after=st.integers(0, 25))
    def apply(self, allow, crash_after):
        node, containers = self.node, self.node.state.containers
        there = held_devices(node)
        runs = [(each.pid, {*each.holds} & there) for each in containers]
        node.crash_after(crash_after)
        with suppress(Crash, HostError):
            node.apply(self.body, allow=allow)
        node.end_faults()

        assert {each for job in self.slurm.jobs for each in job.holds} <= held_devices(node)
        assert not self.drained_by_hand or (self.slurm.drained and self.slurm.reason == THEIRS)
        for container, (pid, held) in zip(containers, runs, strict=True):
            assert container.pid
            if "containers" not in allow:
                assert (container.pid, held <= held_devices(node)) == (pid, True)

    def turn_mig_off_where_no_device_would_be(self):
        """Under AutoDetect such a GPU blocks every change, and this is the cure that gpud names."""
        for number, gpu in enumerate(self.node.gpus):
            entry = self.entries.get(number)
            if entry is None or mig_cases.truly_blocked(self.node, entry):
                empty = gpu.mig and not any(each.computes for each in gpu.instances)
            else:
                empty = entry.wanted == ()
            if empty:
                self.entries[number] = mig_cases.Entry(number, None, False)

    def teardown(self):
        if not hasattr(self, "slurm"):
            return
        node, everything = self.node, {"drain", "containers"}
        self.jobs_end()
        self.slurm.answers = True
        docker.stop_all(node.state)
        self.turn_mig_off_where_no_device_would_be()
        node.apply(self.body, allow=everything)
        self.controller_is_told_the_new_count()
        node.apply(self.body, allow=everything)
        for entry in self.entries.values():
            reached = brute_force.satisfies(node.gpus[entry.gpu], entry.wanted)
            assert reached or mig_cases.truly_blocked(node, entry)
        assert (self.slurm.drained, self.slurm.invalid) == (self.drained_by_hand, False)
        assert node.store.load_ledger().pending == {}


TestWorkLife = WorkLife.TestCase
TestWorkLife.settings = settings(
    stateful_step_count=15, max_examples=settings.default.max_examples // 2
)


def test_a_job_keeps_its_device_while_the_controller_is_silent():
    node = laid_out("3g.71gb@0 3g.71gb@4")
    slurm = join_slurm(node, "gpu:3")
    job = scenes.allocate(node.machine, holding(node, 0))
    slurm.answers = False
    node.apply(mig('["7g"]'), allow={"drain", "kill"})
    assert {*job.holds} <= held_devices(node)
