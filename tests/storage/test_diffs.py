"""The text that the storage kinds show."""

import pytest

from gpud.core.edits import diff_of, hidden_in
from gpud.sim import cachefilesd as simulated
from gpud.system import cachefilesd, fstab

from .scenarios import SECRET, SERVER, nfs, whole_node
from .world import FSTAB


def edits_of(plan):
    return [edit for step in plan.steps for edit in step.edits]


def test_the_first_plan_shows_every_file_as_it_is_and_as_it_will_be(node):
    plan = node.plan(whole_node())
    files = [edit for edit in edits_of(plan) if edit.is_of_file]
    assert all(edit.before == node.host.read_text(edit.subject) for edit in files)
    assert "+<LUN 1 of scratch> /scratch ext4 _netdev,nofail 0 0\n" in diff_of(files)
    node.converge(whole_node(), approved=plan)
    whole = {edit.subject: edit.after for edit in files if edit.subject != FSTAB}
    assert {*whole} == {simulated.CONFIG, simulated.SWITCH, cachefilesd.DROP_IN}
    assert whole == {path: node.machine.text(path) for path in whole}


def test_notes_and_reloads_are_routine_and_nothing_else_is(node):
    steps = node.plan(whole_node()).steps
    assert {step.action for step in steps if not step.needs_approval} == {"note", "daemon-reload"}


def test_a_record_is_shown_without_its_secret(node):
    made = edits_of(node.plan(whole_node()))
    assert "+node.session.auth.password = *** (from /etc/gpud/scratch.secret)\n" in diff_of(made)
    node.converge(whole_node())
    gone = edits_of(node.plan(whole_node("absent"), allow=["restart"]))
    assert "-node.session.auth.username = dgx\n-node.session.auth.password = ***\n" in diff_of(gone)
    assert hidden_in(gone) == "CHAP secrets are masked"
    assert SECRET not in str([(edit.before, edit.after) for edit in made + gone])


@pytest.mark.parametrize(
    ("row", "shown"),
    [
        ("//n/x /x cifs pass=hunter2,,b,ro", "//n/x /x cifs pass=***,ro"),
        ('//n/x /x cifs password="a,hunter2",ro', "//n/x /x cifs password=***,ro"),
        ("#//n/x\t/x cifs user=a%hunter2 0 0", "#//n/x\t/x cifs user=*** 0 0"),
        ("https://a:hunter2@n/dav /x davfs ro", "https://***@n/dav /x davfs ro"),
        ("curlftpfs#a:hunter2@n /x fuse ro", "curlftpfs#***@n /x fuse ro"),
    ],
)
def test_a_password_next_to_the_new_line_is_masked(node, row, shown):
    node.add_to_fstab(f"{row}\n")
    [edit] = edits_of(node.plan(nfs()))
    assert f" {shown}\n+{SERVER}:/srv/data /data nfs" in edit.diff
    assert (edit.before, edit.secret) == (node.fstab, f"the passwords in {FSTAB} are masked")


def test_files_that_not_everyone_may_read_are_hidden(node):
    for path in (FSTAB, simulated.CONFIG):
        node.state.files[path].mode = 0o600
    edits = edits_of(node.plan(nfs() + "[cachefilesd]\nbrun = 20"))
    assert {edit.subject for edit in edits if edit.diff is None} == {FSTAB, simulated.CONFIG}


def test_many_mounts_share_one_reading_of_fstab(node, monkeypatch):
    readings, parse = [], fstab.parse
    monkeypatch.setattr(fstab, "parse", lambda text: readings.append(text) or parse(text))
    plan = node.plan("".join(nfs(path=f"/mnt/{number}") for number in range(20)))
    assert (len(edits_of(plan)), len(readings)) == (20, 1)
