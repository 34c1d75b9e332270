"""`fleet plan --out`, `fleet apply --plan`, and "y" at the prompt: each binds the nodes."""

import hashlib
import io
import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.fleet.cluster import BREAKS_A_UNIT, INSTALLED
from tests.services.test_file import file

STORED = Path(__file__).parents[1] / "stored/saved-fleet-plan-1"
MOTD = file("/etc/motd", "hello\n")


@pytest.fixture
def plan(fleet):
    return str(fleet.folder / "change.plan")


def motds(fleet):
    return [fleet.text(name, "/etc/motd") for name in ("n1", "n2", "n3")]


def test_it_is_applied_without_a_question_with_its_own_nodes_and_consents(fleet, plan):
    fleet.write(file("/etc/default/docker", "fine\n", restart="docker.service"))
    fleet.run("plan", "--out", plan, "--allow", "restart", "-x", "n3")
    result = fleet.json("apply", "--plan", plan)
    assert (result["in_sync"], fleet.batches) == (["n1", "n2"], [["n1"], ["n2"]])
    assert "restart-unit" in [step["action"] for step in result["nodes"]["n2"]["steps"]]
    assert fleet.text("n3", INSTALLED) is None
    assert "Nothing was changed." in fleet.run("apply", "--plan", plan).out


def test_it_has_a_format_number_and_no_secret(fleet, plan):
    fleet.write(file("/etc/token", "old-secret", mode="0600"), "n1")
    fleet.run("apply", "--yes")
    fleet.write(file("/etc/token", "new-secret", mode="0600"), "n1")
    fleet.run("plan", "--out", plan)
    text = Path(plan).read_text()
    for secret in ("old-secret", "new-secret"):
        assert secret not in text
        assert hashlib.sha256(secret.encode()).hexdigest()[:12] not in text
    stored = json.loads(text)
    assert (stored["format"], Path(plan).stat().st_mode & 0o777) == (1, 0o600)
    assert any("hidden: " in line for line in stored["nodes"]["n1"]["text"])


def test_a_plan_of_format_1_is_still_applied(fleet, plan):
    shutil.copy(STORED / "cluster.toml", fleet.config)
    Path(plan).write_bytes((STORED / "change.plan").read_bytes())
    fleet.run("apply", "--plan", plan, "-c", str(fleet.config))
    assert motds(fleet) == ["hello\n", "hello\n", None]


@pytest.mark.parametrize("when", ["before the apply", "just before its turn"])
def test_a_node_that_has_moved_on_is_untouched_and_the_others_go_ahead(fleet, plan, when):
    def edit(names):
        if "n1" in names:
            fleet.put("n1", "/etc/motd", "by hand\n")

    fleet.write(MOTD)
    fleet.run("plan", "--out", plan)
    if when == "before the apply":
        edit(["n1"])
    else:
        fleet.before_batch = edit
    text = fleet.run("apply", "--plan", plan, status=3).out
    assert "left untouched: changed since the plan: file[/etc/motd]" in text
    assert "Result: n[2-3] in sync; n1 stale." in text
    assert fleet.batches[-2:] == [["n2"], ["n3"]]
    assert motds(fleet) == ["by hand\n", "hello\n", "hello\n"]
    assert fleet.text("n1", INSTALLED) is None
    result = fleet.json("apply", "--plan", plan, status=3)
    assert (result["stale"], result["troubles"][0]["cause"]) == (["n1"], "stale")


def test_y_does_not_bring_an_old_file_over_a_colleagues(fleet, monkeypatch):
    class Keyboard(io.StringIO):
        def isatty(self):
            return True

        def readline(self):
            newer.append(fleet.apply_on("n2", MOTD + '[[gpu]]\ngpus = 1\nignore = "RMA"\n'))
            return "y\n"

    newer = []
    fleet.write(MOTD)
    monkeypatch.setattr(sys, "stdin", Keyboard())
    text = fleet.run("apply", status=3).out
    assert f"the revision in force is now {newer[0]}, not none" in text
    assert "Result: n[1,3] in sync; n2 stale." in text
    assert "RMA" in fleet.text("n2", INSTALLED)


def test_an_edit_of_the_file_makes_the_whole_plan_stale(fleet, plan):
    fleet.write(MOTD)
    fleet.run("plan", "--out", plan)
    fleet.write(MOTD + "# later\n")
    fleet.ask = None
    assert "cluster.toml is now revision" in fleet.run("apply", "--plan", plan, status=3).err
    fleet.config.unlink()
    assert fleet.json("apply", "--plan", plan, status=3)["errors"][0]["stale"]


def test_a_second_run_does_not_pass_over_the_node_where_the_plan_failed(fleet, plan):
    fleet.write(MOTD + BREAKS_A_UNIT)
    fleet.run("plan", "--out", plan, "--allow", "restart")
    fleet.run("apply", "--plan", plan, status=1)
    assert "has left it with work undone" in fleet.run("apply", "--plan", plan, status=1).out
    assert motds(fleet) == ["hello\n", None, None]


def test_an_apply_of_the_same_file_long_ago_is_not_taken_for_the_plans_own(fleet, plan):
    for body in (MOTD, file("/etc/motd", "second\n")):
        fleet.write(body, "n[1-2]")
        fleet.run("apply", "--yes")
    fleet.write(MOTD, "n[1-2]")
    fleet.run("plan", "--out", plan)
    fleet.put("n1", "/etc/motd", "by hand\n")
    result = fleet.json("apply", "--plan", plan, status=3)
    assert (result["stale"], result["in_sync"]) == (["n1"], ["n2"])


def test_a_plan_that_lacks_a_node_is_not_saved(fleet, plan):
    fleet.write(MOTD)
    fleet.dead = {"n2"}
    assert "not saved, since n2 could not plan" in fleet.run("plan", "--out", plan, status=1).out
    assert not Path(plan).exists()


def test_a_plan_that_is_not_the_saved_one_reaches_no_node(fleet, plan):
    fleet.write(MOTD, "n1")
    fleet.run("plan", "--out", plan)
    assert "is no saved plan" in fleet.run("plan", "--out", str(fleet.config), status=2).err
    fleet.ask = None
    for more in (["-w", "n2"], ["--allow", "kill"], ["--no-sudo"], ["--remote-config", "/x"]):
        said = fleet.run("apply", "--plan", plan, *more, status=2).err
        assert f"{more[0]} would change a saved plan" in said
    whole = Path(plan).read_text()
    for text, said in [
        (whole.replace('"allow": []', '"allow": ["kill"]'), "has been edited"),
        (whole.replace('"format": 1', '"format": 2', 1), "upgrade gpud"),
        (whole[:200], "cut short"),
    ]:
        Path(plan).write_text(text)
        assert said in fleet.run("apply", "--plan", plan, status=2).err


def test_a_source_that_is_replaced_is_named_when_edited_and_cannot_be_guessed(fleet, plan):
    fleet.write(file("/etc/token", source="token", mode="0600"), "n1")
    (fleet.folder / "token").write_text("old-secret")
    fleet.run("apply", "--yes")
    (fleet.folder / "token").write_text("new-secret")
    fleet.run("plan", "--out", plan)
    assert hashlib.sha256(b"old-secret").hexdigest()[:12] not in Path(plan).read_text()
    fleet.put("n1", "/etc/gpud/token", "by hand")
    text = fleet.run("apply", "--plan", plan, status=3).out
    assert "left untouched: its copy of /etc/gpud/token has changed" in text
