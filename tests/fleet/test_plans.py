"""What `fleet plan` shows of each node, and the files that travel."""

import re
from contextlib import redirect_stdout

from tests.cli.screen import Screen
from tests.fleet.cluster import BREAKS_A_UNIT, INSTALLED
from tests.services.test_file import file
from tests.support.node import mig

MOTD = file("/etc/motd", "hello\n")
IGNORED = '[[gpu]]\nnodes = "n2"\ngpus = 1\nignore = "awaiting replacement"\n'


def test_whole_diffs_pictures_and_hidden_secrets_are_shown_once_for_equal_nodes(fleet):
    old = "".join(f"line {number}\n" for number in range(80))
    new = old.upper() + "PermitRootLogin=yes\n"
    token = file("/etc/token", "hunter2\n", mode="0600")
    fleet.write(file("/etc/long", new) + token + mig('["3g"]'))
    fleet.put("n1", "/etc/long", old)
    fleet.put("n2", "/etc/long", old)

    text, result = fleet.run("plan").out, fleet.json("plan")

    assert re.findall(r"(?m)^n\S+", text) == ["n[1-2]", "n3"]
    assert result["alike"] == [["n1", "n2"], ["n3"]]
    plan = result["nodes"]["n2"]
    steps = {step["resource"]: step for step in plan["steps"]}
    diff = steps["file[/etc/long]"]["diff"].splitlines()
    assert diff[3:] == [f"-{line}" for line in old.splitlines()] + [
        f"+{line}" for line in new.splitlines()
    ]
    assert "".join(f"      {line}\n" for line in diff) in text.partition("\nn3")[0]
    assert "after" in plan["pictures"]["mig[0]"]
    assert all(line in text for line in plan["pictures"]["mig[0]"].splitlines())
    assert "mode 0600" in steps["file[/etc/token]"]["hidden"]
    assert "hidden: the text: not everyone may read /etc/token" in text
    assert "hunter2" not in text + str(result)


def test_a_file_that_takes_no_step_is_shown_and_recorded(fleet):
    fleet.write(MOTD + IGNORED)
    fleet.run("apply", "--yes")
    fleet.write(f'[policy]\nmode = "report"\n{MOTD}')

    plans = fleet.json("plan", "--check", status=3)["nodes"]
    assert [plan["steps"] for plan in plans.values()] == [[], [], []]
    assert ["-ignore =" in plan["file"]["diff"] for plan in plans.values()] == [False, True, False]
    others, _, n2 = fleet.run("apply", "--yes").out.partition("\nn2  (1 node)")
    assert '+mode = "report"' in others
    assert '-ignore = "awaiting replacement"' in n2

    runs = [run for run in fleet.json("history")["runs"] if run["previous"]]
    told = {tuple(run["nodes"]): run["diff"] for run in runs}
    assert '+mode = "report"' in told["n1", "n3"]
    assert '-ignore = "awaiting replacement"' in told["n2",]


def test_what_the_daemons_would_then_do_is_shown_with_the_refusal(fleet):
    fleet.write('[policy]\nallow = ["restart"]\n' + BREAKS_A_UNIT, "n[1-2]")
    text = fleet.run("plan", status=1).out
    told = text.partition("The daemon will then do this by itself (allow = restart):")[2]
    assert "docker.service" in told.partition("error:")[0]
    assert "fix: add --allow restart, so that one node tries it first" in told
    plan = fleet.json("plan", status=1)["troubles"][0]["plan"]
    assert "restart-unit" in [step["action"] for step in plan["daemon"]]


def test_only_a_nodes_own_name_is_folded_away(fleet):
    hosts = file("/etc/peers", "server n1\n")
    fleet.write(hosts + file("/etc/name", "{{ node }}\n", template=True), "n[1-2]")
    text = fleet.run("plan").out
    assert re.findall(r"(?m)^n\S+|^ +\+\w.*", text) == ["n[1-2]", "      +NODE", "      +server n1"]


def test_every_file_of_a_revision_travels_and_one_that_was_dropped_is_removed(fleet):
    motd = file("/etc/motd", source="../files/motd", template=True)
    files = {
        "conf.d/motd.toml": motd,
        "conf.d/racks.toml": '[[vars]]\nvalues = { rack = "r1" }\n',
        "conf.d/extra.toml": file("/etc/extra", "x"),
        "files/motd": "{{ node }} in {{ rack }}, é\r\n",
    }
    for name, text in files.items():
        (fleet.folder / name).parent.mkdir(exist_ok=True)
        (fleet.folder / name).write_bytes(text.encode())
    fleet.config.write_text('version = 1\ninclude = ["conf.d/*.toml"]\n[groups]\nall = "n[1-2]"\n')
    fleet.run("apply", "--yes")
    for name in ("n1", "n2"):
        assert fleet.text(name, "/etc/motd") == f"{name} in r1, é\r\n"
        assert {each: fleet.text(name, f"/etc/gpud/{each}") for each in files} == files

    (fleet.folder / "conf.d/extra.toml").unlink()
    (fleet.folder / "files/motd").write_text("new\n")
    assert "/etc/gpud/conf.d/extra.toml is removed" in fleet.run("apply", "--yes").out
    assert fleet.text("n2", "/etc/gpud/conf.d/extra.toml") is None
    assert fleet.text("n2", "/etc/motd") == fleet.text("n2", "/etc/gpud/files/motd") == "new\n"


def test_a_file_outside_the_folder_cannot_travel(fleet):
    (fleet.folder / "site").mkdir()
    (fleet.folder / "motd").write_text("hello")
    fleet.config = fleet.folder / "site/cluster.toml"
    fleet.write(file("/etc/motd", source="../motd"))
    said = fleet.run("apply", "--yes", "-c", str(fleet.config), status=2).err
    assert "cannot travel to the nodes; move it into that folder" in said
    assert fleet.text("n1", INSTALLED) is None


def test_every_command_fits_a_terminal_of_80_columns(fleet, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("NO_COLOR", "1")
    monkeypatch.chdir(fleet.folder)
    monkeypatch.setenv("GPUD_CONFIG", "cluster.toml")
    fleet.write(MOTD, "n[1-2]")
    fleet.run("apply", "--yes")
    fleet.write(MOTD + mig('["3g", "1g"]'), "n[1-2]")
    with redirect_stdout(Screen()) as screen:
        fleet.run("plan", "--out", "change.plan")
        fleet.run("apply", "--yes")
        for command in ("status", "history --steps", "rollback --dry-run", "pause", "resume"):
            fleet.run(*command.split())
    rows = screen.getvalue().splitlines()
    assert [row for row in rows if len(row) > 80] == []
    assert any("`gpud fleet apply --plan change.plan`" in row for row in rows)
    assert any(re.fullmatch(r" +now +\[MIG off.*\]", row) for row in rows)
