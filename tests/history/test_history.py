"""`gpud history`."""

import json
import time
from datetime import datetime, timezone
from pathlib import Path

import pytest

from gpud.cli import moments
from gpud.cli.exits import UsageError
from gpud.cli.history_text import run_lines
from gpud.core import history
from gpud.core.edits import Edit
from gpud.core.history import Run
from gpud.core.steps import Nothing, Step
from gpud.sim import dgx_os
from tests.history.scenes import HISTORY, bring_in, file, one_pass
from tests.support.node import HANDOVER, Node, mig, parse

STORED = Path(__file__).parents[1] / "stored"
MOTD = file("/etc/motd", "welcome\n")
OLD_LINE = {
    "time": 1e9,
    "by": "apply",
    "user": "bob",
    "revision": "r1",
    "resource": "file[/a]",
    "action": "write-file",
    "summary": "create it",
    "reason": "it is missing",
    "result": "done",
    "error": None,
}


def step(name, before=None, after=None):
    edits = (Edit(f"/{name}", before, after),) if before != after else ()
    return Step(
        f"file[/{name}]", "write-file", "write it", "why", Nothing(), disrupts=(), edits=edits
    )


def store_lines(node, lines):
    node.machine.put_file(HISTORY, "\n".join(map(json.dumps, lines)))


class TestOnAWholeNode:
    @pytest.fixture
    def node(self):
        return Node(state=dgx_os.build("dgx-h200"))

    def test_a_restart_of_fabric_manager_is_a_few_lines_with_its_cause(self, node, run):
        body = HANDOVER + mig("{ 1g = 7 }", '"all"') + "[fabricmanager]\n"
        one_pass(node, body)
        one_pass(node, body + "config = { LOG_LEVEL = 3 }", Run("apply", "bob"), allow=["restart"])
        assert run("history", "--json")["runs"][-1]["step_count"] > 60
        assert len(run("status", "--json")["last_pass"]["steps"]) > 60
        for text in run("history", "-n", "1"), run("status"):
            assert len(text.splitlines()) <= 12
            assert "fabricmanager: LOG_LEVEL is 4" in text
            assert "set LOG_LEVEL=3" in text
            assert "mig[0-7]: create 1g.18gb" in text


def test_an_apply_is_one_entry_with_who_why_and_how_the_file_differs(node, run):
    second = MOTD + '[policy]\nmode = "report"\n' + file("/etc/a", "a\n")
    one_pass(node, MOTD, bring_in(node, MOTD))
    one_pass(node, second, bring_in(node, second, MOTD, user="bob", why="ticket 7"))
    told = run("history", "--json")
    assert [(each["user"], each["why"], each["previous"]) for each in told["runs"]] == [
        ("alice", "file[/etc/motd]: it is missing", None),
        ("bob", "ticket 7", parse(MOTD).revision),
    ]
    assert told["runs"][1]["changes"] == [
        "came into force, differing in [policy], [[file]] /etc/a",
        "file[/etc/a]: create it",
    ]
    assert [each["resource"] for each in told["events"]] == ["file[/etc/motd]", "file[/etc/a]"]
    assert f"{parse(second).revision}  " in run("history").partition("can name")[2]
    assert "+welcome" not in run("history")
    assert {"+welcome", '+mode = "report"'} <= {
        *map(str.strip, run("history", "--steps").split("\n"))
    }
    assert [
        each["user"] for each in run("history", "--json", "--only", "file[/etc/a]")["runs"]
    ] == ["bob"]


def test_a_repair_keeps_the_hand_edit_and_names_its_backup(node, run):
    one_pass(node, MOTD, bring_in(node, MOTD))
    for edit in ("down at noon\n", "down at one\n"):
        node.machine.put_file("/etc/motd", edit)
        one_pass(node, MOTD)
        repair = run("history", "--json")["runs"][-1]
        assert (repair["what"], f"-{edit}" in repair["diff"]) == ("repair", True)
        assert [node.machine.text(path) for path in repair["backups"]] == [edit]
    assert "drift repair by the daemon" in run("history")
    assert "-down at one" in run("history")


def test_a_hand_edit_of_a_closed_file_is_stored_nowhere_that_others_can_read(node, run):
    body = file("/etc/key", "first-secret\n", 'mode = "0600"')
    one_pass(node, body, bring_in(node, body))
    node.machine.put_file("/etc/key", "second-secret\n", 0o600)
    one_pass(node, body)
    assert "not everyone may read /etc/key" in run("history", "--json")["runs"][-1]["hidden"]
    readable = [each.content or "" for each in node.state.files.values() if each.mode & 0o004]
    assert not any("-secret" in text for text in readable)


def test_the_daemon_applying_a_revision_is_no_repair_however_late(node, run):
    second = MOTD + file("/etc/a", "a") + file("/etc/b", "b")
    one_pass(node, MOTD, bring_in(node, MOTD))
    node.machine.put_file("/etc/b", None)
    bring_in(node, second, MOTD, by="daemon")
    one_pass(node, second)
    for _ in range(2):
        node.host.sleep(3600)
        node.host.remove("/etc/b")
        one_pass(node, second)
    runs = run("history", "--json")["runs"][1:]
    assert [(each["what"], each["step_count"], bool(each["previous"])) for each in runs] == [
        ("new-revision", 1, True),
        ("new-revision", 1, False),
        ("repair", 1, False),
    ]


def test_undoing_an_interrupted_apply_is_a_repair(node, run):
    mistake = file("/etc/motd", "oops\n")
    one_pass(node, MOTD, bring_in(node, MOTD))
    apply = Run("apply", "bob", parse(mistake).revision)
    one_pass(node, mistake, apply)
    node.store.history.add_event(apply, "interrupted", "it was interrupted")
    one_pass(node, MOTD)
    assert [each["what"] for each in run("history", "--json")["runs"][1:]] == ["apply", "repair"]


def test_pauses_failures_and_endings_are_entries_and_no_steps(node, run):
    apply, lines = Run("apply", "bob", "r1"), node.store.history
    lines.add_step(apply, step("a"), "done")
    run("pause", "--for", "2h", "--reason", "firmware")
    lines.add_step(apply, step("b"), "failed", "no room")
    run("resume")
    run("resume")
    for ending in ("interrupted", "refused"):
        lines.add_event(Run("rollback", "eve", "r0"), ending, "so it was")
    killed = Run("apply", "eve", "r2")
    with node.store.revisions.attempting(b"", "/x", killed, {}):
        lines.add_step(killed, step("c"), "done")
    told = run("history", "--json", "--steps")
    assert [(each["by"], each["result"], each["summary"]) for each in told["runs"]] == [
        ("apply", "failed", "file[/a]: write it"),
        ("pause", "done", "paused the daemon for 2h"),
        ("resume", "done", "ended the pause by root"),
        ("rollback", "interrupted", "so it was"),
        ("rollback", "refused", "so it was"),
        ("apply", "interrupted", "file[/c]: write it"),
    ]
    assert told["runs"][0]["failures"] == ["file[/b]: could not write it: no room"]
    assert told["runs"][1]["why"] == "firmware"
    assert told["runs"][0]["steps"] == told["events"][:2]
    assert len(run("history", "--json", "-n", "3")["events"]) == 3


def test_one_run_cannot_push_the_older_ones_out(node, run, monkeypatch):
    for name in ("_MOST_BYTES", "_DIFFS_OF_A_RUN", "_STEPS_OF_A_RUN", "_FAILURES_OF_A_RUN"):
        monkeypatch.setattr(history, name, getattr(history, name) // 32)
    store_lines(node, [OLD_LINE] * 700)
    flood, lines = Run("apply", "eve"), node.store.history
    lines.add_step(flood, step("long", "", "x\n" * 40_000), "done")
    for number in range(600):
        lines.add_step(flood, step(number, "", "y\n" * 200), "done")
    lines.add_step(flood, step("last"), "failed", "no room")
    lines.trim()
    *older, last = run("history", "--json", "-n", "0")["runs"]
    assert 50 < len(older) < 700
    assert (last["step_count"], last["result"]) == (602, "failed")
    for said in ("a diff of 40003 lines", "diffs beyond", "later steps are not listed"):
        assert said in last["left_out"]
        assert said in run("history")


def test_lines_without_a_run_are_grouped(node, run):
    def line(seconds, name, **more):
        return {**OLD_LINE, "time": 1e9 + seconds, "resource": f"file[/{name}]", **more}

    store_lines(
        node,
        [
            *(line(0, "a"), line(1, "b")),
            line(4000, "c"),
            line(4001, "d", user="eve"),
            *(line(4002, "a", by="daemon"), line(4003, "b", by="daemon")),
            line(4060, "a", by="daemon"),
            line(4070, "e", by="daemon", revision="r2"),
        ],
    )
    assert [(each["what"], each["step_count"]) for each in run("history", "--json")["runs"]] == [
        *(("apply", 2), ("apply", 1), ("apply", 1)),
        *(("repair", 2), ("repair", 1), ("new-revision", 1)),
    ]


def test_a_line_that_is_no_event_is_skipped(node, run):
    required = OLD_LINE.keys() - {"error"}
    bad = [12, None, "x", [], {}, *({**OLD_LINE, "time": each} for each in (1e300, -1, True))]
    bad += [{key: OLD_LINE[key] for key in OLD_LINE if key != lost} for lost in required]
    keys = *OLD_LINE, "run", "why", "diff", "hidden", "previous", "backups", "count", "left_out"
    bad += [{**OLD_LINE, key: [{}]} for key in keys]
    store_lines(node, [*bad, {**OLD_LINE, "time": float("nan")}, OLD_LINE])
    node.host.append(HISTORY, b"\n" + b"[" * 100_000 + b'\n\xff{"time": 1')
    assert len(run("history", "--json")["events"]) == 1
    assert run("history", "--steps").count("apply by bob") == 1


def test_since_leaves_out_what_had_ended_before(node, run):
    for name in "ab":
        node.store.history.add_step(Run("apply", name), step(name), "done")
        node.host.sleep(3600)
    told = run("history", "--json", "--since", "90m")
    assert [each["user"] for each in told["runs"] + told["events"]] == ["b", "b"]
    assert "Nothing in the history" in run("history", "--since", "1m")


@pytest.fixture
def two_hours_east(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "XXX-2")
        time.tzset()
        yield
    time.tzset()


SPELLINGS = {
    "03-10 08:00": [
        "2h",
        " 2H ",
        "2 hours",
        "2 hours ago",
        "120 min",
        "1h 60m",
        "10:00",
        "10:00am",
    ],
    "03-03 10:00": ["1w", "1 week ago", "7d", "7 days"],
    "03-09 22:00": ["today", "2026-03-10", "2026-3-10", "2026/03/10", "20260310", "Mar 10"],
    "03-09 12:00": [
        "yesterday 14:00",
        "14:00",
        "2:00 PM",
        "9 March 2026 14:00",
        "March 9, 2026 14:00",
    ],
    "03-01 12:00": [
        *("2026-03-01 14:00", "2026-03-01T14:00:00", "2026-03-01T12:00:00Z"),
        *("2026-03-01 12:00 UTC", "2026-03-01 07:00-05:00", "2026-03-01T13:00:00.5+0100"),
    ],
}


def test_since_as_people_type_it(two_hours_east):
    now = datetime(2026, 3, 10, 10, tzinfo=timezone.utc).timestamp()
    for utc, texts in SPELLINGS.items():
        found = {text: time.gmtime(moments.since(text, now)) for text in texts}
        assert {
            text: time.strftime("%Y-%m-%d %H:%M", found[text]) for text in texts
        } == dict.fromkeys(texts, f"2026-{utc}")
    for text in ("", "soon", "2026-02-30", "25:00", "03/01/2026", "1..2w", "0001-01-01"):
        with pytest.raises(UsageError, match="write it like"):
            moments.since(text, now)


def test_the_stored_lines_of_this_release_open_whole(node, run):
    stored = (STORED / "history-3/history.jsonl").read_text()
    node.machine.put_file(HISTORY, stored)
    runs = run("history", "--json", "--steps")["runs"]
    assert [each["what"] for each in runs] == ["apply", "repair", "pause", "resume", "new-revision"]
    assert "-down at noon\n" in runs[1]["diff"]
    assert len(node.store.history.events()) == len(stored.strip().split("\n"))
    assert "dgx[01-02]" in str([*run_lines([{**runs[0], "nodes": "dgx[01-02]"}])])


def test_every_new_line_has_the_keys_that_the_last_release_reads(node, run):
    one_pass(node, MOTD, bring_in(node, MOTD))
    run("pause")
    lines = [*map(json.loads, node.machine.text(HISTORY).strip().split("\n"))]
    assert [line.keys() >= OLD_LINE.keys() for line in lines] == [True] * 3
