"""What "y" approves, on the real command."""

from types import SimpleNamespace

import pytest

from gpud.core.store import Store
from gpud.daemon import control
from gpud.daemon.source import Source
from gpud.host.local import LocalHost
from tests.support.node import QUIET


def test_yes_at_an_old_prompt_does_not_bring_back_an_older_file(desk):
    desk.apply("one")
    newer = []
    desk.write("one", "# a comment\n")
    desk.answer(True, lambda: newer.append(desk.apply("one", "[policy]\ninterval = 5\n")))
    said = desk.run("apply", status=3)
    assert f"the revision in force is now {newer[0]}" in said
    assert desk.in_force == newer[0]


def test_a_file_edited_between_the_plan_and_the_yes_is_not_overwritten(desk):
    first = desk.apply("one")
    desk.write("two")
    desk.answer(True, lambda: desk.file.write_text("by hand"))
    assert f"changed since the plan: file[{desk.file}]" in desk.run("apply", status=3)
    assert (desk.file.read_text(), desk.in_force) == ("by hand", first)
    assert "stale" in desk.run("history")


def test_nor_is_a_cluster_toml_applied_that_was_edited_meanwhile(desk):
    desk.write("one")
    desk.answer(True, lambda: desk.write("two"))
    assert "has been edited" in desk.run("apply", status=3)
    assert not desk.file.exists()


def test_a_change_with_no_step_is_shown_and_asked_about(desk):
    first = desk.apply("one")
    desk.write("one", '[policy]\nallow = ["kill"]\n')
    questions = desk.answer(False)
    said = desk.run("apply", status=3)
    assert '+allow = ["kill"]' in said
    assert (len(questions), desk.in_force) == (1, first)
    assert "Nothing to do" not in said


def test_the_file_in_force_with_nothing_to_do_asks_nothing_and_writes_nothing(desk):
    desk.apply("one")
    kept = [each for each in desk.folder.glob("state/**/*") if "/run" not in str(each)]
    before = [each.stat().st_mtime_ns for each in kept if each.is_file()]
    questions = desk.answer(False)
    desk.run("apply")
    assert questions == []
    assert [each.stat().st_mtime_ns for each in kept if each.is_file()] == before


@pytest.mark.parametrize("command", ["apply --yes", "apply --plan {}", "rollback --yes"])
def test_what_was_read_before_the_wait_for_the_lock_is_read_again(desk, monkeypatch, command):
    def after_a_colleague(store, on_wait):
        monkeypatch.setattr(Store, "lock", lock)
        if "plan" in command:
            desk.write("newest")
        else:
            desk.apply("newest")
        return lock(store, on_wait)

    desk.apply("one")
    desk.apply("two")
    desk.write("three")
    desk.run("plan", "--out", desk.folder / "plan")
    lock = Store.lock
    monkeypatch.setattr(Store, "lock", after_a_colleague)
    assert "stale" in desk.run(*command.format(desk.folder / "plan").split(), status=3)
    assert desk.file.read_text() in ("two", "newest")


@pytest.fixture
def daemon(desk, monkeypatch):
    """As the commands see one."""
    running = SimpleNamespace(mode="enforce", config=str(desk.config), pid=1)
    monkeypatch.setattr(control, "running_daemon", lambda store: running)


@pytest.mark.parametrize("answer", ["no", "Ctrl-C", "a stale yes"])
def test_the_daemon_leaves_alone_what_an_administrator_was_asked_about(desk, daemon, answer):
    def meanwhile():
        if answer == "Ctrl-C":
            raise KeyboardInterrupt
        desk.file.write_text("by hand")

    first = desk.apply("one")
    desk.write("two")
    desk.answer(answer != "no", meanwhile)
    desk.run("apply", status=130 if answer == "Ctrl-C" else 3)
    store = Store(LocalHost(), str(desk.folder / "state"))
    choice = Source(store.host, str(desk.config), "dgx01", QUIET).choose(store, reloaded=True)
    assert (choice.revision, "was asked about it" in choice.notice) == (first, True)
    assert desk.apply("two") != first


def test_a_saved_plan_warns_of_the_daemon_and_applies_from_a_copy_of_its_file(desk, daemon):
    desk.apply("one")
    desk.write("two")
    plan, copy = desk.folder / "my plan", desk.folder / "copy.toml"
    said = desk.run("plan", "--out", plan)
    assert "applies an edit of its file by itself" in said
    assert f"--plan '{plan}'" in said
    copy.write_text(desk.config.read_text())
    desk.run("apply", "--plan", plan, "-c", copy)
    assert desk.file.read_text() == "two"
