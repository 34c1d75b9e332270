"""The properties, for units, files, modules, Fabric Manager and MIG together."""

import copy
from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from gpud.core import summary
from gpud.host.errors import HostError
from gpud.sim.units import FABRIC_MANAGER
from tests.properties import service_cases as cases
from tests.properties.service_cases import ALL_CONSENTS, files, nodes
from tests.support.node import Crash

consents = st.lists(st.sampled_from(ALL_CONSENTS), unique=True)
# Those about harm, crashes and approvals keep the full number.
fewer = settings(max_examples=max(1, settings().max_examples // 2))


def converge(node, wanted):
    left = node.apply(wanted.body, allow=ALL_CONSENTS).remaining
    stranded = wanted.instances is not None and cases.mig_is_stranded(node, wanted)
    assert [name for name, _ in left.blocked] == ["mig[0]"] * stranded, left.blocked
    assert not left.steps
    cases.assert_satisfied(node, wanted)


def interrupt(node, wanted, crash, moment):
    (node.crash_after if crash else node.fail_change)(moment)
    with suppress(Crash, HostError):
        node.apply(wanted.body, allow=ALL_CONSENTS)
    node.end_faults()


@fewer
@given(nodes(), files)
def test_converges_with_one_reload_at_most(node, wanted):
    converge(node, wanted)
    assert len(node.changes("daemon-reload")) <= 1


@fewer
@given(nodes(), files, consents)
def test_stays_and_repeats_no_change(node, wanted, allow):
    node.apply(wanted.body, allow=allow)
    assert len(set(node.changes())) == len(node.changes())
    node.forget_changes()
    node.apply(wanted.body, allow=allow)
    assert node.machine.journal == []


@fewer
@given(nodes(), files)
def test_minimal(node, wanted):
    before = copy.deepcopy(node.state.units)
    node.apply(wanted.body, allow=ALL_CONSENTS)
    for name in (change.split()[1] for change in node.changes("restart")):
        old, new = before[name].started_with, node.state.units[name].started_with
        assert {**old, "Restart": None} != {**new, "Restart": None} or name in wanted.defaults


@given(nodes(), files, consents)
def test_harmless_to_a_job_and_to_what_has_no_consent(node, wanted, allow):
    job = node.run_job(gpu=1)
    was_active = cases.active(node, FABRIC_MANAGER)
    node.apply(wanted.body, allow=allow)
    assert job in node.state.processes
    assert cases.active(node, FABRIC_MANAGER) or not was_active
    assert not (cases.active(node, FABRIC_MANAGER) and any(gpu.nccl_broken for gpu in node.gpus))
    assert "packages" in allow or not node.changes("install")
    pauses = {f"stop {name}" for name in cases.STOCK_MONITORS}
    assert "restart" in allow or set(node.changes("stop", "restart")) <= pauses
    declared = {*wanted.units, *wanted.defaults}
    assert not [
        what for what in node.changes() for name in set(cases.UNITS) - declared if name in what
    ]


@given(nodes(), files, st.booleans(), st.data())
def test_crash_safe(node, wanted, crash, data):
    calm = node.twin()
    calm.apply(wanted.body, allow=ALL_CONSENTS)
    interrupt(node, wanted, crash, data.draw(st.integers(1, max(1, len(calm.machine.journal)))))
    converge(node, wanted)
    assert cases.snapshot(node) == cases.snapshot(calm)
    assert node.store.load_ledger().pending == {}
    if crash:
        assert sorted(node.changes("restart", "install")) == sorted(
            calm.changes("restart", "install")
        )


@given(nodes(), files, st.lists(cases.drifts, max_size=1))
def test_honest_even_if_the_node_changes_after_the_plan(node, wanted, drifts):
    before = copy.deepcopy(node.state.files)
    plan = node.plan(wanted.body, allow=ALL_CONSENTS)
    assert (node.state.files, node.machine.journal) == (before, [])
    for drift in drifts:
        drift(node)
    node.apply(wanted.body, approved=plan, allow=ALL_CONSENTS)
    stopped = {step.resource for step in plan.steps if step.action in ("stop-unit", "restart-unit")}
    for name in (change.split()[1] for change in node.changes("stop", "restart")):
        assert ("fabricmanager" if name == FABRIC_MANAGER else f"unit[{name}]") in stopped
    assert not node.changes("reset") or {"reset-gpus", "enable-mig"} & {
        s.action for s in plan.steps
    }


@fewer
@given(nodes(), files, consents, st.data())
def test_order_free(node, wanted, allow, data):
    shuffled = "".join(data.draw(st.permutations(wanted.entries)))
    plans = [summary.of_plan(node.plan(body, allow=allow)) for body in (wanted.body, shuffled)]
    assert plans[0] == plans[1]
