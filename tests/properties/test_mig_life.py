"""A node's life: edits, jobs, drift, crashes and reboots in any order."""

from contextlib import suppress

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from gpud.host.errors import HostError
from tests.properties import mig_cases
from tests.support import brute_force
from tests.support.node import Crash, Node

GPUS = st.integers(0, 1)


class Life(RuleBasedStateMachine):
    @initialize(models=st.lists(st.sampled_from(mig_cases.MODELS), min_size=2, max_size=2))
    def rack(self, models):
        self.node = Node(*models)
        self.entries = {}
        self.applied = {}

    @property
    def body(self):
        return "".join(entry.text for entry in self.entries.values())

    @rule(gpu=GPUS, data=st.data())
    def edit(self, gpu, data):
        self.entries[gpu] = data.draw(mig_cases.entries(gpu, self.node.gpus[gpu].model))

    @rule(gpu=GPUS)
    def delete_entry(self, gpu):
        self.entries.pop(gpu, None)

    @rule(gpu=GPUS, data=st.data())
    def start_job(self, gpu, data):
        mig_cases.start_job(data.draw, self.node, gpu)

    @rule()
    def jobs_end(self):
        self.node.state.processes.clear()

    @rule(gpu=GPUS, data=st.data())
    def drift(self, gpu, data):
        if not mig_cases.busy(self.node, gpu):
            mig_cases.arrange(data.draw, self.node, gpu)

    @rule(crash=st.booleans(), moment=st.integers(1, 12))
    def interrupted_apply(self, crash, moment):
        work = mig_cases.work_in_progress(self.node)
        (self.node.crash_after if crash else self.node.fail_change)(moment)
        with suppress(Crash, HostError):
            self.node.apply(self.body)
        self.node.end_faults()
        assert mig_cases.work_in_progress(self.node) == work
        self.applied = {gpu: was for gpu, was in self.applied.items() if gpu not in self.entries}

    @rule()
    def apply(self):
        node = self.node
        work, before = mig_cases.work_in_progress(node), mig_cases.snapshot(node)
        hopeless = {
            gpu for gpu, entry in self.entries.items() if mig_cases.truly_blocked(node, entry)
        }
        node.apply(self.body)
        assert mig_cases.work_in_progress(node) == work
        for gpu, device in enumerate(node.gpus):
            if gpu not in self.entries:
                assert mig_cases.snapshot(node)[gpu] == before[gpu]
            elif gpu not in hopeless:
                assert brute_force.satisfies(device, self.entries[gpu].wanted)
                self.applied[gpu] = device.mig, node.layout(gpu), node.splits(gpu)
        node.forget_changes()
        node.apply(self.body)
        assert node.machine.journal == []

    @precondition(lambda self: self.applied)
    @rule()
    def reboot(self):
        node = self.node
        node.reboot()
        assert node.restore().remaining.converged
        for gpu, was in self.applied.items():
            assert (node.gpus[gpu].mig, node.layout(gpu), node.splits(gpu)) == was

    def teardown(self):
        if hasattr(self, "node"):
            self.jobs_end()
            self.apply()


TestLife = Life.TestCase
TestLife.settings = settings(stateful_step_count=25)
