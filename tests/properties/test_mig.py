"""The properties, for any [[mig]] entries on any GPUs."""

import copy
import re
from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from gpud.core import summary
from gpud.host.errors import HostError
from tests.properties import mig_cases
from tests.support import brute_force
from tests.support.node import Crash, Node


@st.composite
def cases(draw):
    node = Node(*draw(st.lists(st.sampled_from(mig_cases.MODELS), min_size=1, max_size=3)))
    entries = []
    for gpu, device in enumerate(node.gpus):
        device.reset = draw(st.sampled_from(["works", "manual"]))
        mig_cases.arrange(draw, node, gpu)
        for _ in range(draw(st.sampled_from([0, 0, 1, 2]))):
            mig_cases.start_job(draw, node, gpu)
        if gpu == 0 or draw(st.booleans()):
            entries.append(draw(mig_cases.entries(gpu, device.model)))
    return node, entries, "".join(entry.text for entry in entries)


def destroyed(node, gpu, what):
    return sum(node.gpus[gpu].pci in change for change in node.changes(f"destroy-{what}"))


@given(cases())
def test_converges_or_is_blocked_for_a_true_reason(case):
    node, entries, body = case
    hopeless = {f"mig[{entry.gpu}]" for entry in entries if mig_cases.truly_blocked(node, entry)}
    left = node.apply(body).remaining
    assert {resource for resource, _ in left.blocked} == hopeless
    assert not left.steps
    assert not left.failed
    for entry in entries:
        satisfied = brute_force.satisfies(node.gpus[entry.gpu], entry.wanted)
        assert satisfied == (f"mig[{entry.gpu}]" not in hopeless)


@given(cases())
def test_stays_and_visits_no_state_twice(case):
    node, _, body = case
    visited = [mig_cases.snapshot(node)]

    def note(what):
        if what.startswith(("create-", "destroy-", "set-mode", "reset")):
            visited.append(mig_cases.snapshot(node))

    node.machine.after_change = note
    node.apply(body)
    assert len(set(visited)) == len(visited)
    node.forget_changes()
    node.apply(body)
    assert node.machine.journal == []


@given(cases())
def test_minimal(case):
    node, entries, body = case
    optimum = [mig_cases.least_harm(node, entry) or (0, 0) for entry in entries]
    node.apply(body)
    harm = [
        (destroyed(node, e.gpu, "instance"), destroyed(node, e.gpu, "compute")) for e in entries
    ]
    assert harm == optimum


@given(cases())
def test_harmless(case):
    node, entries, body = case
    changeable = {entry.gpu for entry in entries if mig_cases.least_harm(node, entry) is not None}
    others = [gpu for number, gpu in enumerate(node.gpus) if number not in changeable]
    before = copy.deepcopy(others), mig_cases.work_in_progress(node)
    node.apply(body)
    assert (others, mig_cases.work_in_progress(node)) == before


@given(cases(), st.booleans(), st.booleans(), st.data())
def test_crash_safe(case, crash, kill, data):
    node, _, body = case
    allow = ["kill"] * kill
    calm = node.twin()
    calm.apply(body, allow=allow)
    moment = data.draw(st.integers(1, max(1, len(calm.machine.journal))))
    (node.crash_after if crash else node.fail_change)(moment)
    with suppress(Crash, HostError):
        node.apply(body, allow=allow)
    node.end_faults()
    node.apply(body, allow=allow)
    assert mig_cases.snapshot(node) == mig_cases.snapshot(calm)
    harms = "destroy-instance", "destroy-compute", "kill"
    assert sorted(node.changes(*harms)) == sorted(calm.changes(*harms))
    assert node.store.load_ledger() == calm.store.load_ledger()


@given(cases(), st.booleans(), st.data())
def test_honest_even_if_the_node_changes_after_the_plan(case, kill, data):
    node, _, body = case
    before = copy.deepcopy(node.state)
    plan = node.plan(body, allow=["kill"] * kill)
    assert (node.state, node.machine.journal) == (before, [])

    if not mig_cases.busy(node, 0) and data.draw(st.booleans()):
        mig_cases.arrange(data.draw, node, 0)
    if data.draw(st.booleans()):
        mig_cases.start_job(data.draw, node, 0)
    node.apply(body, approved=plan, allow=["kill"] * kill)
    for change in node.changes("destroy-instance", "destroy-compute"):
        _, pci, place, *_ = change.split()
        name, start = place.split("@")
        gpu = [each.pci for each in node.gpus].index(pci)
        shown = [
            s.summary for s in plan.steps if s.resource == f"mig[{gpu}]" and "destroy" in s.action
        ]
        assert any(re.search(rf"{re.escape(name)} at slots? {start}\b", text) for text in shown)
    for change in node.changes("kill"):
        assert any(f"pid {change.split()[1]}," in step.summary for step in plan.steps)


@given(cases(), st.data())
def test_order_free(case, data):
    node, entries, body = case
    shuffled = [
        entry._replace(wanted=entry.wanted and tuple(data.draw(st.permutations(entry.wanted))))
        for entry in data.draw(st.permutations(entries))
    ]
    reordered = node.plan("".join(entry.text for entry in shuffled))
    assert summary.of_plan(reordered) == summary.of_plan(node.plan(body))
