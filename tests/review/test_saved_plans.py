"""plan --out and apply --plan."""

import hashlib
import json
from pathlib import Path

import pytest

from gpud.cli.commands.saved_plans import SavedPlan
from gpud.core import saved


@pytest.fixture
def plan(desk):
    desk.apply("one")
    desk.write("two")
    desk.run("plan", "--out", path := desk.folder / "change.plan", "--allow", "restart")
    return path


def test_it_is_applied_without_a_terminal_and_only_once(desk, plan):
    assert (desk.file.read_text(), plan.stat().st_mode & 0o777) == ("one", 0o600)
    plan.write_bytes(b"\xef\xbb\xbf" + plan.read_bytes().replace(b"\n", b"\r\n"))
    desk.run("apply", "--plan", plan)
    assert desk.file.read_text() == "two"
    assert "the revision in force is now" in desk.run("apply", "--plan", plan, status=3)


@pytest.mark.parametrize(
    ("move", "said"),
    [
        (lambda desk: desk.file.write_text("by hand"), "changed since the plan: file["),
        (lambda desk: desk.file.write_text("two"), "no longer to be changed"),
        (lambda desk: desk.write("three"), "the revision to apply is now"),
        (lambda desk: desk.config.unlink(), "no such file"),
    ],
)
def test_it_is_refused_once_anything_has_moved(desk, plan, move, said):
    move(desk)
    before = desk.file.read_text(), (desk.folder / "state/cluster.toml").read_text()
    [error] = desk.json("apply", "--plan", plan, status=3)["errors"]
    assert said in error["message"]
    assert (desk.file.read_text(), (desk.folder / "state/cluster.toml").read_text()) == before


def test_it_is_for_one_node(desk, plan):
    assert "the node is now other" in desk.run("apply", "--plan", plan, "--node", "other", status=3)
    assert "a real node" in desk.run("apply", "--plan", plan, "--simulate", "dgx-h200", status=2)


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda text: text.replace('"restart"', '"kill"'), "has been edited"),
        (lambda text: text[:300], "cut short"),
        (lambda text: "[12]", "no saved plan"),
        (lambda text: text.replace('"format": 1', '"format": 2', 1), "upgrade gpud"),
        (lambda text: saved.dump("fleet", {}).decode(), "gpud fleet apply --plan"),
    ],
)
def test_a_plan_that_is_not_as_it_was_saved_is_an_error(desk, plan, spoil, said):
    plan.write_text(spoil(plan.read_text()))
    assert said in desk.run("apply", "--plan", plan, status=2)
    assert desk.file.read_text() == "one"


def test_no_one_else_may_add_consents_to_it(desk, plan):
    assert "its own consents" in desk.run("apply", "--plan", plan, "--allow", "kill", status=2)
    plan.chmod(0o666)
    assert "others can write" in desk.run("apply", "--plan", plan, status=2)


def test_saving_replaces_only_another_plan(desk, plan):
    desk.run("plan", "--out", plan)
    assert "no saved plan" in desk.run("plan", "--out", desk.config, status=2)
    assert desk.config.read_text().startswith("version = 1")


def test_it_holds_no_secret_and_no_plain_hash_of_one(desk):
    desk.apply("old-secret", 'mode = "0600"\n')
    desk.write("new-secret", 'mode = "0600"\n')
    desk.run("plan", "--out", plan := desk.folder / "change.plan")
    text = plan.read_text()
    for secret in ("old-secret", "new-secret"):
        assert secret not in text
        assert hashlib.sha256(secret.encode()).hexdigest()[:12] not in text
    assert "mode 0600" in json.loads(text)["plan"]["steps"][0]["hidden"]
    desk.file.write_text("another secret")
    desk.run("apply", "--plan", plan, status=3)


def test_format_1_opens():
    data = (Path(__file__).parents[1] / "stored/saved-plan-1.json").read_bytes()
    plan = SavedPlan.model_validate(saved.parse(data, "node", "plan"))
    assert (plan.node, plan.allow) == ("dgx01", ["restart"])
    assert plan.facts["the revision to apply"] == plan.plan["file"]["offered"]
