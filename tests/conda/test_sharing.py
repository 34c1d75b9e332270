"""One env on a network filesystem. The simulated node plays each of its nodes in turn."""

from dataclasses import replace

import pytest

from gpud.core.store import Store
from tests.conda.support import entry, files_in, generations, put_wheel
from tests.storage.world import StorageNode
from tests.support.node import QUIET, actions, only_blocker, parse

PREFIX = "/data/envs/torch"
STORE = "/data/envs/.torch.gpud"
MOUNT = '[[mount]]\npath = "/data"\nsource = "nas:/data"\ntype = "nfs"\n'
BODY = entry(PREFIX, python="3.10", builder="login1")


def apply_on(name, node, body, **options):
    own = {"desired": parse(body).desired(name), "store": Store(node.host, f"/var/lib/{name}")}
    return replace(node.reconciler(body, **options), **own).apply(QUIET)


def done(outcome):
    return [result.step.action for result in outcome.results]


def test_a_share_needs_a_builder(shared):
    why = only_blocker(shared.apply(entry(PREFIX, python="3.10")).remaining)
    assert why.fix == 'name that node, like builder = "dgx-lab"'


def test_one_node_builds_and_the_others_check(shared):
    why = only_blocker(apply_on("dgx01", shared, BODY).remaining)
    assert (why.reason, why.waiting) == ("it is missing; that is for login1 to change", True)
    assert files_in(shared, "/data") == {}
    assert apply_on("login1", shared, BODY).remaining.converged
    outcome = apply_on("dgx01", shared, BODY)
    assert (outcome.remaining.converged, done(outcome)) == (True, [])


def test_only_the_builder_removes_anything(shared):
    for python in ("3.12", "3.11", "3.10"):
        apply_on("login1", shared, BODY.replace("3.10", python))
    apply_on("dgx01", shared, BODY, allow=["prune"])
    apply_on("dgx01", shared, BODY + 'state = "absent"\n')
    assert done(apply_on("login1", shared, "", allow=["prune"])) == ["forget"]
    assert len(generations(shared, STORE)) == 3
    apply_on("login1", shared, BODY + 'state = "absent"\n')
    assert generations(shared, STORE) == []


def test_verify_nodes_verify_after_publishing_and_a_failure_rebuilds_nothing(shared):
    body = '[groups]\ntrain = "dgx[01-02]"\n' + BODY
    body += 'verify = "assert cuda.is_available()"\nverify_nodes = "@train"\n'
    shared.state.driver_fault = "missing"
    assert done(apply_on("login1", shared, body)) == ["build-env", "switch-env"]
    outcome = apply_on("dgx01", shared, body, trigger="daemon")
    assert done(outcome) == ["verify-env"]
    assert "AssertionError" in only_blocker(outcome.remaining).reason
    shared.state.driver_fault = None
    assert apply_on("dgx02", shared, body).remaining.converged
    shared.host.sleep(600)
    assert done(apply_on("dgx01", shared, body, trigger="daemon")) == []
    shared.host.sleep(3600)
    assert apply_on("dgx01", shared, body, trigger="daemon").remaining.converged
    assert len(generations(shared, STORE)) == 1
    apply_on("login1", shared, body.replace("3.10", "3.11"))
    assert done(apply_on("dgx02", shared, body.replace("3.10", "3.11"))) == ["verify-env"]


def test_the_mount_comes_first():
    node, body = StorageNode(), entry(PREFIX, python="3.10", builder="dgx-lab") + MOUNT
    assert actions(node.plan(body).steps)[-1] == "build-env"
    assert only_blocker(node.apply(body, only=["conda"]).remaining).reason == "/data is not mounted"
    node.storage.down = ["nas"]
    assert len(node.apply(body).remaining.blocked) == 2
    assert files_in(node, "/data") == {}
    node.storage.down = []
    assert actions(node.converge(body))[-2:] == ["build-env", "switch-env"]


def test_wheels_on_a_declared_mount_are_waited_for(shared):
    put_wheel(shared, "/data/torch-1.13.1-py3-none-any.whl")
    shared.by_hand("umount", "/data")
    assert shared.converge(entry(python="3.10", wheels="/data") + MOUNT)[-1].action == "switch-env"


def test_nothing_is_built_beneath_a_share_that_only_fstab_names():
    node = StorageNode()
    node.add_to_fstab("nas:/data /data nfs defaults 0 0\n")
    assert only_blocker(apply_on("login1", node, BODY).remaining).reason == "/data is not mounted"


@pytest.mark.parametrize("body", [BODY, ""], ids=["declared", "orphan"])
def test_a_dead_server_holds_up_only_its_envs_and_loses_no_record(shared, body):
    apply_on("login1", shared, BODY)
    shared.storage.down = ["nas"]
    left = apply_on("login1", shared, body + entry(python="3.10")).remaining
    assert shared.host.stat("/opt/envs/torch")
    assert len(left.blocked) + len(left.orphans) == 1
    assert f"conda[{PREFIX}]" in Store(shared.host, "/var/lib/login1").load_ledger().records


def test_an_orphan_that_another_node_built_stays_on_any_type_of_filesystem(node):
    for name in ("login1", "dgx01"):
        assert apply_on(name, node, BODY).remaining.converged
    assert done(apply_on("dgx01", node, "", allow=["prune"])) == ["forget"]
    assert len(generations(node, STORE)) == 1
