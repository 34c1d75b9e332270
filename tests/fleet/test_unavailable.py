"""--max-unavailable, judged by the simulated nodes' own state in Slurm."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpud.fleet.answers import Answer
from gpud.fleet.availability import Outage, outage_of, within
from tests.fleet.test_status import MANUAL
from tests.services.test_file import file
from tests.support.node import mig
from tests.work.nodes import join_slurm, use_the_drivers_ids

APPLY = "apply", "--yes", "--allow", "drain"


def under_slurm(fleet, count, changing=None):
    """Each of the first `changing` nodes needs a drain for the file."""
    layout = mig('[{ profile = "3g", start = 0 }]', extra=f'nodes = "n[1-{changing or count}]"')
    fleet.write(layout, f"n[1-{count}]")
    for number in range(1, count + 1):
        with fleet.node(f"n{number}") as node:
            node.set_layout("3g.47gb@4")
            use_the_drivers_ids(node)
            join_slurm(node, "gpu:2", name=f"n{number}")


def drain(fleet, name):
    with fleet.node(name) as node:
        node.state.slurm.drained, node.state.slurm.reason = True, "fan 2"


def test_nodes_that_are_down_already_count(fleet):
    under_slurm(fleet, 7, changing=5)
    fleet.dead = {"n6"}
    drain(fleet, "n7")
    fleet.run(*APPLY, "--max-unavailable", "4", status=1)
    assert fleet.batches == [["n1"], ["n2", "n3", "n7"], ["n4", "n5"]]


def test_a_drained_node_has_its_turn_and_the_rollout_says_why_no_other_does(fleet):
    under_slurm(fleet, 3)
    drain(fleet, "n3")
    printed = fleet.run(*APPLY, "--max-unavailable", "1", status=3).out
    assert fleet.batches == [["n3"]]
    said = printed[printed.index("The rollout stopped") :]
    assert f"{said}```" in MANUAL.read_text(), printed
    fleet.run(*APPLY, "--max-unavailable", "1", "-x", "n3")
    assert fleet.batches == [["n1"], ["n2"]]


def test_each_batch_has_a_fresh_look(fleet):
    under_slurm(fleet, 3, changing=2)
    fleet.before_batch = lambda names: drain(fleet, "n3")
    result = fleet.json(*APPLY, "--max-unavailable", "1", status=3)
    assert (result["applied"], [*result["held_by"]]) == (["n1", "n3"], ["n3"])


def test_without_the_option_a_drain_has_no_limit(fleet):
    under_slurm(fleet, 4)
    fleet.dead = {"n4"}
    assert fleet.json(*APPLY, status=1)["max_unavailable"] is None
    assert fleet.batches == [["n1"], ["n2", "n3"]]


def test_a_turn_that_leaves_the_node_in_service_is_not_limited(fleet):
    fleet.write(file("/etc/motd", "hello"), "n[1-4]")
    fleet.dead = {"n4"}
    fleet.run(*APPLY, "--max-unavailable", "1", status=1)
    assert fleet.batches == [["n1"], ["n2", "n3"]]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--max-unavailable=0", "1 or more"),
        ("--boot-timeout=30", "less than a minute"),
        ("--boot-timeout=soon", "not a duration"),
    ],
)
def test_a_bad_limit_reaches_no_node(fleet, words, said):
    fleet.write("")
    fleet.ask = None
    for command in ("apply", "rollback"):
        assert said in fleet.run(command, "--yes", words, status=2).err


@pytest.mark.parametrize(
    ("differences", "is_certain"),
    [
        ({}, None),
        ({"slurm": {"state": "MIXED+RESERVED", "reason": ""}}, None),
        ({"slurm": {"state": "IDLE+POWERED_DOWN", "reason": ""}}, None),
        ({"file": {"failed": ["mount[/data]"]}}, None),
        ({"slurm": {"state": "DOWN*", "reason": "Not responding"}}, True),
        ({"slurm": {"state": "IDLE+NOT_RESPONDING", "reason": ""}}, False),
        # With the controller down, all nodes would otherwise be free to go at once.
        ({"unknown": {"slurm": "no answer"}}, False),
        ({"unknown": {"gpus": "the driver is hung"}}, False),
        ({"file": {"failed": ["driver"]}}, False),
    ],
)
def test_what_counts_as_unavailable(differences, is_certain):
    outage = outage_of(Answer({"slurm": None, "file": None, "unknown": {}} | differences))
    assert (outage and outage.is_certain) is is_certain


STATES = st.sampled_from([None, Outage("drained", True), Outage("silent")])
ACTIONS = st.sampled_from(["write-file", "drain-node", "reboot"])


@given(st.lists(st.tuples(STATES, ACTIONS, st.booleans()), max_size=8), st.integers(1, 4))
def test_no_node_is_taken_out_beyond_the_limit_and_no_place_is_wasted(nodes, most):
    plans = {
        f"n{number}": Answer({"steps": [], "postponed" if waits else "steps": [{"action": action}]})
        for number, (_, action, waits) in enumerate(nodes)
    }
    outages = {name: outage for name, (outage, *_) in zip(plans, nodes, strict=True) if outage}
    costly = {
        name
        for name, (outage, action, _) in zip(plans, nodes, strict=True)
        if action != "write-file" and not (outage and outage.is_certain)
    }
    admitted = set(within(most, plans, outages))
    unavailable = outages.keys() | (admitted & costly)
    assert len(unavailable) <= most or not admitted & costly
    for name in plans.keys() - admitted:
        assert name in costly
        assert len(unavailable | {name}) > most


def test_only_a_rollout_with_a_limit_needs_this_machines_state_folder(fleet):
    under_slurm(fleet, 1)
    (fleet.folder / "simulated").write_text("not a folder")
    assert "fleet-reboots" in fleet.run(*APPLY, "--max-unavailable=1", status=1).err
    fleet.run(*APPLY)
