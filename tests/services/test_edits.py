"""What plans show of the text that these kinds change, and what they hide."""

import pytest

from gpud.core.edits import diff_of, hidden_in
from gpud.sim import dgx_os, ldap
from gpud.sim.units import FABRIC_CONFIG
from tests.properties import ldap_cases
from tests.services.test_file import file
from tests.support.node import H200, Node

DROP_IN = "/etc/systemd/system/demo.service.d/90-gpud.conf"


def edits(node, body, **options):
    return [edit for step in node.plan(body, **options).steps for edit in step.edits]


def changed_lines(node, body, **options):
    lines = (diff_of(edits(node, body, **options)) or "").splitlines()
    return [line for line in lines if line[0] in "+-" and line[:4] not in ("+++ ", "--- ")]


def test_a_long_diff_is_whole_and_so_is_a_new_or_a_removed_file():
    node, lines = Node(), [f"line {number}" for number in range(80)]
    node.machine.put_file("/etc/a", "first\n")
    text = "".join(f"{line}\n" for line in lines)
    added = [f"+{line}" for line in lines]
    assert changed_lines(node, file("/etc/a", text)) == ["-first", *added]
    assert changed_lines(node, file("/etc/b", text)) == added
    assert changed_lines(node, file("/etc/a", state="absent")) == ["-first"]


def test_owners_modes_symlinks_and_folders_are_shown_in_words():
    node = Node()
    node.machine.put_file("/srv/a", "x")
    node.machine.put_link("/srv/b", "a")
    node.machine.put_file("/srv/c", None, 0o750)
    body = file("/srv/a", "y", mode="4755", owner="alice")
    body += file("/srv/b", state="absent") + file("/srv/c", state="absent")
    assert [(each.subject, each.before, each.after) for each in edits(node, body)] == [
        ("/srv/a", "x", "y"),
        (
            "owner and mode of /srv/a",
            "mode 0644\nowner 0\ngroup 0\n",
            "mode 4755\nowner alice\ngroup 0\n",
        ),
        ("symlink /srv/b", "a\n", None),
        ("folder /srv/c", "mode 0750\nowner 0\ngroup 0\n", None),
    ]


@pytest.mark.parametrize(
    ("body", "why"),
    [
        (file("/closed/x", "word"), "enter /closed (mode 0700)"),
        (file("/closed/new/x", "word"), "enter /closed (mode 0700)"),
        (file("/closed/x", state="absent"), "enter /closed (mode 0700)"),
        (file("/to-closed/x", "word"), "enter /closed (mode 0700)"),
        (file("/open/private", "word", mode="0644"), "read /open/private (mode 0600)"),
        (file("/open/new", "word", mode="0640"), "read /open/new (mode 0640)"),
        (
            file("/open/a/x", "word") + file("/open", state="directory", mode="0750"),
            "enter /open (mode 0750)",
        ),
        (
            file("/to-open/x", "word") + file("/open", state="directory", mode="0750"),
            "enter /open (mode 0750)",
        ),
        (file("/open/binary", "word"), "/open/binary is a binary file"),
    ],
)
def test_text_is_hidden_with_the_reason(body, why):
    node = Node()
    node.machine.put_file("/closed", None, 0o700)
    node.machine.put_file("/closed/x", "old word")
    node.machine.put_file("/open/private", "old word", 0o600)
    node.machine.put_file("/open/binary", "old\0word")
    node.machine.put_link("/to-closed", "closed")
    node.machine.put_link("/to-open", "open")
    assert why in hidden_in(edits(node, body))
    assert "word" not in str(changed_lines(node, body))


def test_a_drop_in_is_shown_unless_it_is_private_and_the_rest_is_routine():
    node = Node()
    dgx_os.add_service(node.machine, "demo.service", running=False)
    body = '[[unit]]\nname = "demo"\noverride.Service.Nice = {}\n'.format
    assert changed_lines(node, body(1))[1:] == ["+[Service]", "+Nice=1"]
    assert [s.action for s in node.converge(body(1)) if s.needs_approval] == ["write-drop-in"]
    assert changed_lines(node, body(2)) == ["-Nice=1", "+Nice=2"]
    node.state.files[DROP_IN].mode = 0o600
    assert (changed_lines(node, body(2)), "mode 0600" in hidden_in(edits(node, body(2)))) == (
        [],
        True,
    )


def test_fabric_managers_settings_and_a_list_of_modules_are_shown():
    node = Node(H200, nvswitches=4)
    body = '[fabricmanager]\nconfig.LOG_LEVEL = 2\n[[kernel_module]]\nname = "ib_umad"\n'
    assert changed_lines(node, body)[1:] == ["+ib_umad", "-LOG_LEVEL=4", "+LOG_LEVEL=2"]
    before, shown = node.machine.text(FABRIC_CONFIG), edits(node, body)[1]
    node.apply(body)
    assert (shown.before, shown.after) == (before, node.machine.text(FABRIC_CONFIG))


def test_sssds_settings_are_shown_without_the_password_or_lines_added_by_hand():
    node, body = ldap_cases.equip(Node()), ldap_cases.Wanted().body
    shown = changed_lines(node, body)
    assert {"+ldap_default_authtok = (hidden)", "+simple_allow_groups = gpu-users"} <= {*shown}
    assert [line for line in shown if "passwd:" in line][-1].endswith(" sss")
    assert shown.count("+(hidden)") == 0
    node.converge(body)
    node.machine.put_file(ldap.CONF, f"{node.machine.text(ldap.CONF)}# was: hunter2\n", 0o600)
    node.machine.put_file(ldap_cases.SECRET_FILE, "hunter3", 0o600)
    assert changed_lines(node, body) == [
        "-ldap_default_authtok = (hidden)",
        "-(hidden)",
        "+ldap_default_authtok = (hidden, and new)",
    ]
    removal = str(changed_lines(node, "", allow=["prune", "restart"]))
    assert ("ldap_uri" in removal, "s3cr3t" in removal, "hunter" in removal) == (True, False, False)
