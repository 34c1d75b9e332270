"""Rollouts that change the driver, on simulated nodes that go away for their boots."""

import shutil
from pathlib import Path

import pytest

from gpud.cli.terminal import note
from gpud.fleet.answers import interpret, unreachable
from gpud.host.base import Completed
from gpud.sim import slurm
from tests.driver.support import BASE, NEW, NEWEST, OLD, Site, driver, racked
from tests.fleet.cluster import INSTALLED
from tests.services.test_file import file
from tests.support import scenes
from tests.support.node import Node
from tests.work.nodes import join_slurm

CONSENTS = "--allow", "drain,packages,reboot"
APPLY = "apply", "--yes", *CONSENTS
CUT = unreachable("Connection closed by remote host")
STORED = Path(__file__).parents[1] / "stored/fleet-reboots-1"


def on_the_old_driver(name):
    node = Node(state=racked(in_slurm=False).state, name=name)
    join_slurm(node, "gpu:3", name=name)
    # A boot starts it after `restore`.
    node.systemctl("disable", slurm.SLURMD)
    return node.state


class Rack:
    """Nodes on the old driver, under Slurm. One that reboots misses the next looks."""

    def __init__(self, fleet, count):
        self.fleet, self.names = fleet, [f"n{number + 1}" for number in range(count)]
        self.looks_missed = {}
        self.away = {}
        self.turns = []
        self.most_out = 0
        self.on_reboot = lambda name, answer: answer
        self.on_return = lambda name: None
        self._answer, fleet._answer = fleet._answer, self.answer
        for name in self.names:
            with fleet.node(name) as node:
                vars(node.state).update(vars(on_the_old_driver(name)), board=fleet.board)
        self.write(driver())

    def write(self, body):
        self.fleet.write(BASE + body, ",".join(self.names))

    def answer(self, name, words, stdin):
        if self.away.get(name):
            self.away[name] -= 1
            return unreachable(f"ssh: connect to host {name} port 22: Connection refused")
        if self.away.pop(name, None) is not None:
            self.on_return(name)
        answer = self._answer(name, words, stdin)
        if "--yes" in words:
            self.turns.append((name, any(word.startswith("--allow") for word in words)))
        if not answer.result.get("rebooting"):
            return answer
        self.away[name] = self.looks_missed.get(name, 1)
        out = [each for each in self.names if not self.tell(each, lambda site: site.in_service)]
        self.most_out = max(self.most_out, len(out))
        self.tell(name, self.boot)
        return self.on_reboot(name, answer)

    def boot(self, site):
        site.node.restore()
        site.node.systemctl("start", slurm.SLURMD)

    def tell(self, name, question):
        with self.fleet.node(name) as node:
            return question(Site(node))

    def serving(self, version):
        """By the simulator's own state: with Fabric Manager matched, and MIG as it was."""
        return [
            name
            for name in self.names
            if self.tell(name, lambda site: site.works_on(version) and site.in_service)
        ]

    def spoil(self, name, how):
        self.tell(name, lambda site: site.state.boot.faults.update({NEW: how}))


@pytest.fixture
def rack(fleet):
    return Rack(fleet, 2)


def test_one_node_is_back_in_service_before_the_next_goes_and_so_on_the_way_back(fleet, rack):
    rack.write(driver(OLD))
    fleet.run(*APPLY)
    rack.write(driver(NEW))
    rack.turns.clear()
    printed = fleet.run(*APPLY)
    assert "n[1-2] will reboot, with at most 1 node unavailable" in printed.out
    assert "n1: it reboots; waiting up to 45m for it\nn1: it is back" in printed.err
    # Only the turn that was shown has any consent.
    assert rack.turns == [("n1", True), ("n1", False), ("n2", True), ("n2", False)]
    assert (rack.serving(NEW), rack.most_out) == (["n1", "n2"], 1)

    result = fleet.json("rollback", "--yes", *CONSENTS)
    assert (rack.serving(OLD), rack.most_out) == (result["rebooted"], 1) == (["n1", "n2"], 1)
    assert {"reboot", "undrain-node"} <= {step["action"] for step in result["nodes"]["n2"]["steps"]}
    assert fleet.text("n1", INSTALLED) == fleet.config.read_text()
    assert fleet.json("rollback", "--yes", *CONSENTS)["left_alone"] == ["n1", "n2"]


def test_a_saved_plan_takes_as_many_at_once_as_it_may(fleet):
    rack, plan = Rack(fleet, 3), str(fleet.folder / "driver.plan")
    rack.looks_missed["n2"] = 3
    fleet.run("plan", *CONSENTS, "--out", plan)
    assert fleet.json("apply", "--plan", plan, "--max-unavailable=2")["rebooted"] == [
        "n1",
        "n3",
        "n2",
    ]
    assert (rack.serving(NEW), rack.most_out) == (rack.names, 2)


def test_a_node_that_never_comes_back_stops_this_rollout_and_the_next(fleet, rack):
    rack.looks_missed["n1"] = 1000
    printed = fleet.run(*APPLY, "--boot-timeout=10m", status=1)
    assert "not back: it was not back within 10m: ssh: connect to host n1" in printed.out
    assert "still waiting for n1" in printed.err
    printed = fleet.run(*APPLY, "--max-unavailable=2", status=1)
    assert "Nothing was changed, because of n1" in printed.out

    # As from another machine, which can only count it.
    shutil.move(fleet.folder / "simulated", fleet.folder / "elsewhere")
    assert [*fleet.json(*APPLY, status=1)["held_by"]] == ["n1"]
    assert rack.serving(OLD) == ["n2"]

    shutil.move(fleet.folder / "elsewhere", fleet.folder / "simulated")
    assert "n1 is not counted" in fleet.run(*APPLY, "-x", "n1").out
    rack.away.clear()
    fleet.run(*APPLY)
    assert rack.serving(NEW) == ["n1", "n2"]
    assert [*fleet.folder.glob("simulated/*/fleet-reboots/*")] == []


@pytest.mark.parametrize("note", [(STORED / "n1.json").read_text(), ""])
def test_a_stored_or_damaged_note_stops_only_what_would_take_a_node_out(fleet, rack, note):
    folder = fleet.folder / f"simulated/{fleet.board}/fleet-reboots"
    folder.mkdir(parents=True)
    (folder / "n1.json").write_text(note)
    fleet.dead = {"n1"}
    (trouble,) = fleet.json("plan", *CONSENTS, status=1)["troubles"]
    assert (trouble["cause"], "2026-12-31" in trouble["reason"]) == ("not-back", bool(note))
    rack.write(file("/etc/motd", "hello"))
    assert fleet.json(*APPLY, status=1)["in_sync"] == ["n2"]


@pytest.mark.parametrize(("how", "boots"), [("build", 0), ("gpus", 2)])
def test_a_driver_that_fails_on_the_first_node_reaches_no_other(fleet, rack, how, boots):
    rack.spoil("n1", how)
    before = rack.tell("n1", lambda site: site.state.boots)
    for _ in range(2):
        printed = fleet.run(*APPLY, "--max-unavailable=2", status=1).out
        assert f"{OLD} is back" in printed
        assert "n2 not started; n1 failed" in printed
    assert rack.tell("n1", lambda site: (site.state.boots - before, site.works_on(OLD))) == (
        boots,
        True,
    )
    assert "n2" in rack.serving(OLD)
    # After a failed boot it stays drained, so it tries another version without adding to the count.
    if boots:
        rack.write(driver(NEWEST))
        result = fleet.json(*APPLY, status=3)
        assert (result["in_sync"], [*result["held_by"]]) == (["n1"], ["n1"])


@pytest.mark.parametrize("lost", [CUT, interpret("n1", Completed(143, ""))])
def test_the_answer_may_be_lost_in_the_shutdown(fleet, rack, lost):
    rack.on_reboot = lambda name, answer: lost
    assert "the connection is cut" in fleet.run(*APPLY, "-w", "n1").err
    assert rack.serving(NEW) == ["n1"]


def test_a_node_that_still_answers_from_its_old_boot_is_not_taken_for_back(fleet, rack):
    old = fleet._answer("n1", ["show", "node"], b"")
    rack.on_reboot = lambda name, answer: setattr(fleet, "_answer", lambda *_: old) or answer
    assert "it has not shut down" in fleet.run(*APPLY, "--boot-timeout=3m", status=1).out
    assert fleet.batches == [["n1"]]


@pytest.mark.parametrize(("reboots", "said"), [(True, "it went down"), (False, "was cut")])
def test_a_turn_that_is_cut_short_is_not_finished_unseen(fleet, rack, reboots, said):
    def answer(name, words, stdin):
        if "--yes" not in words:
            return rack.answer(name, words, stdin)
        if reboots:
            rack.tell(name, lambda site: site.node.reboot())
        return CUT

    fleet._answer = answer
    assert f"{said} before its turn had ended" in fleet.run(*APPLY, status=1).out
    assert fleet.batches == [["n1"]]


def test_finishing_does_not_bring_the_file_back_over_another(fleet, rack):
    other = BASE + driver() + file("/etc/motd", "by someone else")
    rack.on_return = lambda name: fleet.apply_on(name, other)
    assert "its file has been changed meanwhile" in fleet.run(*APPLY, status=1).out
    assert fleet.text("n1", INSTALLED) == f"version = 1\n{other}"


def test_the_daemon_may_finish_between_the_plan_and_the_apply(fleet, rack):
    def finish_first(names):
        if rack.turns == [("n1", True)]:
            fleet.on_node("n1", ["apply", "--yes", "-c", str(fleet.config)])

    fleet.before_batch = finish_first
    fleet.run(*APPLY, "-w", "n1")
    assert (rack.serving(NEW), len(rack.turns)) == (["n1"], 3)


def test_what_is_in_the_way_early_in_a_boot_is_waited_for(fleet, rack):
    def controller(answers):
        rack.tell("n1", lambda site: setattr(site.slurm, "answers", answers))

    def answer(name, words, stdin):
        found = rack.answer(name, words, stdin)
        if len(rack.turns) == 2:
            controller(True)
        return found

    rack.on_return, fleet._answer = lambda name: controller(False), answer
    fleet.run(*APPLY, "-w", "n1")
    assert (rack.serving(NEW), len(rack.turns)) == (["n1"], 3)


def test_a_node_that_comes_back_blocked_stops_every_repeat(fleet, rack, monkeypatch):
    """Its slurmd starts before MIG is back, so Slurm puts its own reason on the drain."""
    monkeypatch.setattr("gpud.cli.fleet.reboots.SETTLING_SECONDS", 0)
    rack.boot = lambda site: site.node.systemctl("start", slurm.SLURMD)
    assert "stopped at n1" in fleet.run(*APPLY, status=3).out
    rack.write(driver() + file("/etc/motd", "gives it a turn"))
    assert fleet.json(*APPLY, "--max-unavailable=2", status=3)["stopped_by"] == ["n1"]
    assert "it has been blocked since" in fleet.run(*APPLY, "--max-unavailable=2", status=1).out
    assert rack.serving(OLD) == ["n2"]


def test_after_ctrl_c_the_node_that_was_rebooting_is_finished_first(fleet, rack, monkeypatch):
    def interrupt(self):
        raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr("gpud.cli.fleet.patience.Patience.pause", interrupt)
        assert "n2 goes on with its reboot" in fleet.run(*APPLY, "-w", "n2", status=130).err
    assert "it has not been seen back" in fleet.run(*APPLY, status=1).out
    fleet.run(*APPLY)
    assert (fleet.batches[0], rack.serving(NEW), rack.most_out) == (["n2"], ["n1", "n2"], 1)


@pytest.mark.parametrize("is_cut", [False, True])
def test_ctrl_c_on_the_news_of_a_reboot_says_that_it_goes_on(fleet, rack, monkeypatch, is_cut):
    def interrupt_once_told(line):
        note(line)
        if "waiting up to" in line:
            raise KeyboardInterrupt

    rack.on_reboot = lambda name, answer: CUT if is_cut else answer
    monkeypatch.setattr("gpud.cli.terminal.note", interrupt_once_told)
    noted = fleet.run(*APPLY, "-w", "n2", status=130).err
    assert "n2 goes on with its reboot" in noted
    assert "after the step in hand" not in noted


def test_a_job_keeps_its_node_and_every_other_from_rebooting(fleet, rack, monkeypatch):
    monkeypatch.setattr("gpud.review.applying._SIMULATED_LOOKS", 1)
    rack.tell("n1", lambda site: scenes.allocate(site.node.machine, []))
    assert fleet.json(*APPLY, status=3)["stopped_by"] == ["n1"]
    assert rack.serving(OLD) == ["n2"]
    rack.tell("n1", lambda site: slurm.end_jobs(site.state))
    fleet.run(*APPLY)
    assert (rack.serving(NEW), rack.most_out) == (["n1", "n2"], 1)


def test_a_node_that_failed_its_proof_is_remembered_when_it_no_longer_answers(fleet, rack):
    rack.spoil("n1", "build")
    fleet.run(*APPLY, status=1)
    fleet.dead = {"n1"}
    assert fleet.json(*APPLY, "--max-unavailable=2", status=1)["stopped_by"] == ["n1"]
    assert "n2" in rack.serving(OLD)
    fleet.dead = set()
    rack.write(driver(NEWEST))
    fleet.run(*APPLY)
    assert [*fleet.folder.glob("simulated/*/fleet-reboots/*")] == []


def test_a_node_that_dies_on_its_new_driver_stops_the_rollout_whatever_the_limit(fleet, rack):
    def answer(name, words, stdin):
        found = rack.answer(name, words, stdin)
        if rack.turns[-1:] == [("n1", False)]:
            fleet.dead = {"n1"}
        return found

    fleet._answer = answer
    for _ in range(2):
        result = fleet.json(*APPLY, "--max-unavailable=2", status=1)
        assert (result["stopped_by"], result["held_by"]) == (["n1"], {})
    assert rack.serving(OLD) == ["n2"]


def test_no_daemon_gets_a_blocked_driver_until_the_other_nodes_have_taken_it(fleet):
    """It would reboot once its GPU is free: beside the rollout, or after that has failed."""
    rack = Rack(fleet, 3)
    rack.write(driver() + '[policy]\nchanges = "auto"\nallow = ["drain", "packages", "reboot"]\n')
    assert "lets its daemon reboot" in fleet.run("apply", "--yes", status=1).out
    rack.tell("n1", lambda site: site.node.run_job(gpu=1))
    rack.spoil("n3", "build")
    result = fleet.json(*APPLY, status=1)
    assert (result["applied"], result["pending"]) == (["n2", "n3"], ["n1"])
    assert fleet.json(*APPLY, "-x", "n3", status=3)["applied"] == ["n1"]
