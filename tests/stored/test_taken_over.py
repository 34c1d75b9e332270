"""Simulated nodes that got earlier.toml and then later.toml. Never change a folder here: add one.

Each began with two MIG instances, and with /data mounted from a line that someone had written.
Version 0.2.0 noted none of that.
"""

from pathlib import Path

import pytest
from pydantic import TypeAdapter

from gpud.core.context import Rollback
from gpud.sim.cachefilesd import CONFIG
from gpud.sim.state import NodeState
from tests.storage.world import StorageNode

OLD, NEW = (Path(__file__).parent / f"taken-over-{name}" for name in ("0.2.0", "1"))


def node_in(folder):
    return StorageNode(TypeAdapter(NodeState).validate_json((folder / "node.json").read_bytes()))


def roll_back(node, folder):
    """Returns what the plan said would stay."""
    outcome = node.apply(
        (folder / "earlier.toml").read_text(), allow=["restart"], rollback=Rollback()
    )
    assert outcome.remaining.converged
    assert (node.mount_at("/scratch"), node.storage.sessions) == (None, [])
    return dict(outcome.approved.stays)


@pytest.mark.parametrize("folder", [OLD, NEW], ids=lambda folder: folder.name)
def test_it_is_in_sync_and_its_cache_setting_can_still_be_taken_back(folder):
    node = node_in(folder)
    assert node.converge((folder / "later.toml").read_text()) == []
    roll_back(node, folder)
    assert "\nbrun 10%\n" in node.machine.text(CONFIG)


def test_what_was_noted_comes_back():
    node = node_in(NEW)
    roll_back(node, NEW)
    assert node.layout() == "1g.18gb@0 3g.71gb@4"
    assert ":/srv/home /data nfs vers=3 0 0\n" in node.fstab


def test_what_was_not_noted_stays_and_the_plan_says_so():
    node = node_in(OLD)
    stays = roll_back(node, OLD)
    for resource in "mount[/data]", "mig[0]", "cachefilesd[brun]":
        assert "an older gpud did not note" in stays[resource]
    assert (node.layout(), bool(node.mount_at("/data"))) == ("7g.141gb@0", True)
