"""The properties, for conda envs."""

import copy
from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from gpud.core import summary
from gpud.host.errors import HostError
from gpud.system.targets import Removal
from tests.conda import support
from tests.properties import conda_cases as cases
from tests.properties.conda_cases import PREFIXES, files, nodes
from tests.support.node import Crash

consents = st.sampled_from([[], ["prune"]])
# Each case builds several envs.
fewer = settings(max_examples=settings.default.max_examples // 4)


def converge_and_stay(node, wanted, allow=()):
    node.converge(wanted.body, allow=allow)
    cases.assert_satisfied(node, wanted)
    node.forget_changes()
    node.apply(wanted.body, allow=allow)
    assert node.machine.journal == []


def interrupt(node, wanted, crash, moment, allow=()):
    (node.crash_after if crash else node.fail_change)(moment)
    with suppress(Crash, HostError):
        node.apply(wanted.body, allow=allow)
    node.end_faults()


@fewer
@given(nodes(), files, st.lists(cases.drifts, min_size=1, max_size=4), consents)
def test_converges_stays_and_builds_only_what_falls_short(node, wanted, drifts, allow):
    converge_and_stay(node, wanted, allow)
    for drift in drifts:
        drift(node)
    fine = {
        prefix: support.current(node, prefix)
        for prefix, env in wanted.envs.items()
        if cases.satisfies(node, prefix, env)
    }
    cases.release_newer(node)
    converge_and_stay(node, wanted, allow)
    assert {prefix: support.current(node, prefix) for prefix in fine} == fine


@fewer
@given(nodes(), st.lists(st.tuples(files, consents), min_size=4, max_size=6), st.data())
def test_harmless_to_a_job_in_any_generation(node, edits, data):
    """It takes several builds until a job's generation is old enough to be pruned."""
    used = {}
    for wanted, allow in edits:
        for store in map(cases.store_of, PREFIXES):
            if names := support.generations(node, store):
                folder = f"{store}/{data.draw(st.sampled_from(names))}"
                support.use(node, folder)
                used[folder] = support.files_in(node, folder)
        assert not node.apply(wanted.body, allow=allow).remaining.failed
        assert {folder: support.files_in(node, folder) for folder in used} == used


@given(nodes(), files, st.booleans(), consents, st.data())
@settings(max_examples=settings.default.max_examples // 2)
def test_crash_safe(node, wanted, crash, allow, data):
    calm, before = node.twin(), cases.snapshot(node)
    calm.apply(wanted.body, allow=allow)
    moment = data.draw(st.integers(1, max(1, len(calm.machine.journal))))
    interrupt(node, wanted, crash, moment, allow)
    for prefix, now in cases.snapshot(node).items():
        assert now in (before[prefix], cases.snapshot(calm)[prefix])
    converge_and_stay(node, wanted, allow)
    assert cases.snapshot(node) == cases.snapshot(calm)
    assert not [path for path in node.state.files if path.endswith(".unfinished")]


@fewer
@given(nodes(), files, consents, st.data())
def test_honest_and_order_free(node, wanted, allow, data):
    before = copy.deepcopy(node.state.files)
    plan = node.plan(wanted.body, allow=allow)
    shuffled = "".join(data.draw(st.permutations(wanted.entries)))
    assert summary.of_plan(node.plan(shuffled, allow=allow)) == summary.of_plan(plan)
    assert (node.state.files, node.machine.journal) == (before, [])
    node.apply(wanted.body, approved=plan, allow=allow)
    gone = [
        path for path in before if path.endswith("/conda-meta") and path not in node.state.files
    ]
    assert {Removal(path.removesuffix("/conda-meta")) for path in gone} <= plan.harms


class Life(RuleBasedStateMachine):
    @initialize(wanted=files)
    def rack(self, wanted):
        self.node, self.wanted = cases.prepare(cases.Node()), wanted

    @rule(wanted=files)
    def edit(self, wanted):
        self.wanted = self.wanted.edited(wanted)

    @rule(drift=cases.drifts)
    def drift(self, drift):
        drift(self.node)

    @rule(slow=st.booleans())
    def daemon_pass(self, slow):
        self.node.host.envs.holds_jobs = slow
        self.node.apply(self.wanted.body, trigger="daemon")
        self.node.host.envs.holds_jobs = False

    @rule(crash=st.booleans(), moment=st.integers(1, 40), allow=consents)
    def interrupted_apply(self, crash, moment, allow):
        interrupt(self.node, self.wanted, crash, moment, allow)

    @rule(allow=consents)
    def apply(self, allow):
        self.node.host.envs.finish_jobs()
        converge_and_stay(self.node, self.wanted, allow)

    @invariant()
    def no_prefix_leads_to_half_an_env(self):
        for prefix in filter(self.node.host.stat, PREFIXES):
            assert self.node.host.stat(f"{prefix}/.gpud-stamp.json")
            assert not self.node.host.stat(f"{support.current(self.node, prefix)}.unfinished")

    def teardown(self):
        if hasattr(self, "node"):
            self.apply([])


TestLife = Life.TestCase
TestLife.settings = settings(fewer, stateful_step_count=12)
