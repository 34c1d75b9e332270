"""`fleet switch`."""

import io
import json
import sys

import pytest

from gpud.config.layout_choice import choice_file
from gpud.host.base import Completed
from tests.fleet.test_unavailable import drain
from tests.support.node import mig
from tests.work.nodes import join_slurm, use_the_drivers_ids

DAY, NIGHT = "3g.47gb@4", "3g.47gb@0"


def with_layouts(fleet, count=2, more="", others=""):
    def entry(name, start):
        keys = f'nodes = "n[1-{count}]"\nlayout = "{name}"'
        return mig(f'[{{ profile = "3g", start = {start} }}]', extra=keys)

    layouts = f'[layouts]\ndefault = "day"\n{entry("day", 4)}{entry("night", 0)}'
    fleet.write(layouts + more, f"n[1-{count}]{others}")
    fleet.run("apply", "--yes")


def geometry(fleet, count=2):
    found = []
    for number in range(1, count + 1):
        with fleet.node(f"n{number}") as node:
            found.append(node.layout())
    return found


def due(fleet):
    nodes = fleet.json("switch")["nodes"].values()
    return [(each["layout"]["name"], each["layout"]["by"]) for each in nodes if each["layout"]]


def answer(monkeypatch, text):
    monkeypatch.setattr(sys, "stdin", io.StringIO(text))
    sys.stdin.isatty = lambda: True


def test_it_switches_one_node_first_and_a_second_run_changes_nothing(fleet):
    with_layouts(fleet, 3, others=",login1")
    text = fleet.run("switch", "night", "--dry-run").out
    assert "n[1-3]  (3 nodes)" in text
    assert "Total: n[1-3] to switch; login1 left alone." in text
    assert geometry(fleet, 3) == [DAY] * 3

    result = fleet.json("switch", "Night", "--yes", "--reason", "big job")
    assert (fleet.batches, result["left_alone"]) == ([["n1"], ["n2", "n3"]], ["login1"])
    assert geometry(fleet, 3) == [NIGHT] * 3
    assert fleet.json("switch", "night", "--yes")["applied"] == []

    text = fleet.run("switch").out
    assert "login1  (1 node)\n  no layouts" in text
    assert (
        "n[1-3]  (3 nodes)\n  due: night, chosen by root, until `gpud switch --auto`: big" in text
    )
    rows = fleet.run("status").out.splitlines()[2:5]
    assert [row.rpartition("  ")[2] for row in rows] == ["LAYOUT", "-", "night (chosen)"]


def test_a_choice_is_made_and_ended_even_if_that_takes_no_step(fleet):
    with_layouts(fleet, 1)
    assert fleet.json("switch", "--auto", "--yes")["applied"] == []
    fleet.run("switch", "day", "--for", "2h", "--yes")
    assert fleet.json("switch")["nodes"]["n1"]["layout"]["chosen_until"]
    fleet.run("switch", "day", "--yes")
    layout = fleet.json("switch")["nodes"]["n1"]["layout"]
    assert (layout["by"], layout["chosen_until"]) == ("switch", None)
    fleet.run("switch", "--auto", "--yes")
    assert due(fleet) == [("day", "default")]


def test_it_asks_once_and_leaves_a_node_that_has_moved_on_since(fleet, monkeypatch):
    def reshape_by_hand(names):
        with fleet.node("n2") as node:
            node.set_layout("7g.94gb@0")

    with_layouts(fleet)
    answer(monkeypatch, "n\n")
    assert "Switch 2 nodes?" in fleet.run("switch", "night", status=3).err
    assert fleet.batches == []

    answer(monkeypatch, "y\n")
    fleet.before_batch = reshape_by_hand
    assert "Result: n1 in sync; n2 stale." in fleet.run("switch", "night", status=3).out
    assert geometry(fleet) == [NIGHT, "7g.94gb@0"]
    assert due(fleet) == [("night", "switch"), ("day", "default")]


def test_a_node_that_is_drained_already_counts_against_the_limit(fleet):
    with_layouts(fleet)
    for name in ("n1", "n2"):
        with fleet.node(name) as node:
            use_the_drivers_ids(node)
            join_slurm(node, "gpu:2", name=name)
    drain(fleet, "n2")
    words = "switch", "night", "--yes", "--allow", "drain", "--max-unavailable", "1"
    assert [*fleet.json(*words, status=3)["held_by"]] == ["n2"]
    assert geometry(fleet) == [DAY, NIGHT]


def test_what_the_daemons_would_then_end_by_policy_is_not_left_to_them(fleet):
    with_layouts(fleet, 1, '[policy]\nallow = ["kill"]\n')
    with fleet.node("n1") as node:
        node.run_job(4)
    text = fleet.run("switch", "night", "--yes", status=1).out
    assert "once it has switched, `policy.allow` lets its daemon end train.py" in text
    assert due(fleet) == [("day", "default")]


def test_nothing_is_changed_while_one_node_lacks_the_layout(fleet):
    with_layouts(fleet, more=mig("{}", extra='nodes = "n1"\nlayout = "spare"'))
    assert fleet.json("switch", "spare", "--yes", status=1)["stopped_by"] == ["n2"]
    assert fleet.batches == []


def test_a_new_choice_replaces_a_damaged_one(fleet):
    with_layouts(fleet, 1)
    with fleet.node("n1") as node:
        node.machine.put_file(choice_file(node.store), "{")
    assert "is damaged" in fleet.run("switch", status=1).out
    fleet.run("switch", "--auto", "--yes")
    assert due(fleet) == [("day", "default")]


def test_an_older_node_and_a_dead_one_are_left_out(fleet):
    with_layouts(fleet, 1)
    refusal = "argument COMMAND: invalid choice: 'switch' (choose from 'validate', 'plan')"
    printed = json.dumps({"format": 1, "errors": [{"message": refusal}]}, indent=2)
    on_newer_node, fleet.dead = fleet.on_node, {"n3"}
    fleet.on_node = lambda name, *rest: (
        Completed(2, f"gpud 0.3.0\n{printed}") if name == "n2" else on_newer_node(name, *rest)
    )
    result = fleet.json("switch", "night", "--yes", "-w", "n[1-3]", status=1)
    assert (result["in_sync"], result["left_out"]) == (["n1"], ["n2", "n3"])
    assert [each["cause"] for each in result["troubles"]] == ["other-version", "unreachable"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["night"], "check `gpud fleet switch night --dry-run`"),
        (["a b", "--yes"], "is no name for a layout"),
        (["night", "--auto"], "give only one"),
        (["night", "--for", "soon"], "--for"),
        (["night", "--yes"], "no file in force on n1 has layouts"),
    ],
)
def test_bad_usage_is_one_error(fleet, words, message):
    assert message in fleet.run("switch", *words, "-w", "n1", status=2).err
