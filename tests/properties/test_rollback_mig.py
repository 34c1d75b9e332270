"""Apply A, apply B, roll back: the node equals a twin that only ever got A. For GPUs."""

from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from gpud.core.context import Rollback
from tests.properties import mig_cases
from tests.properties.rolling_back import there_and_back
from tests.support import brute_force
from tests.support.node import Crash, Node

fewer = settings(max_examples=max(1, settings.default.max_examples // 3))


@st.composite
def cases(draw):
    node = Node(*draw(st.lists(st.sampled_from(mig_cases.MODELS), min_size=2, max_size=2)))
    files = [], []
    for gpu, device in enumerate(node.gpus):
        mig_cases.arrange(draw, node, gpu)
        for entries, odds in zip(files, (1, 3), strict=True):
            entry = draw(mig_cases.entries(gpu, device.model))
            if draw(st.integers(0, 3)) < odds and not mig_cases.truly_blocked(node, entry):
                entries.append(entry)
    return node, *files


def body(entries):
    return "".join(entry.text for entry in entries)


def shape(node, gpu, stays):
    """Less what the plan said would stay."""
    device, said = node.gpus[gpu], " ".join(what for name, what in stays if name == f"mig[{gpu}]")
    splits = node.splits(gpu)
    if "without a compute instance" in said:
        splits = {
            at: each or [int(node.instance(at, gpu).profile[0])] for at, each in splits.items()
        }
    return device.mig, "pending" in said or device.pending_mig, node.layout(gpu), splits


@fewer
@given(cases())
def test_a_gpu_that_only_the_later_file_named_is_as_it_was_found_and_is_forgotten(case):
    node, earlier, later = case
    twin, plan = there_and_back(node, body(earlier), body(later))
    named = {entry.gpu for entry in earlier}
    assert all(brute_force.satisfies(node.gpus[each.gpu], each.wanted) for each in earlier)
    for gpu in {0, 1} - named:
        assert shape(node, gpu, plan.stays) == shape(twin, gpu, plan.stays)
    for gpu in (0, 1):
        if any(node.gpus[gpu].pci in each for each in node.changes("create-instance")):
            assert any(name == f"mig[{gpu}]" and "UUIDs" in what for name, what in plan.stays)
    node.reboot()
    node.restore()
    assert [node.layout(gpu) for gpu in {0, 1} - named] == [""] * (2 - len(named))


@fewer
@given(cases(), st.integers(1, 15))
def test_an_apply_that_was_killed_is_rolled_back_too(case, moment):
    node, _, later = case
    twin = node.twin()
    node.crash_after(moment)
    with suppress(Crash):
        node.apply(body(later))
    node.end_faults()
    outcome = node.apply("", rollback=Rollback())
    assert outcome.remaining.converged
    for gpu in (0, 1):
        assert shape(node, gpu, outcome.approved.stays) == shape(twin, gpu, outcome.approved.stays)
