"""[[iscsi]], and mounts of its LUNs, on the simulated node."""

import pytest

from gpud.core import summary
from gpud.host.errors import HostError
from gpud.sim import iscsi
from tests.support.node import actions, only_blocker

from .scenarios import SECRET, SECRET_FILE, SERVER, TCP_TARGET, whole_node

TARGET = "iqn.2000-01.com.example:open"
LINK = f"/dev/disk/by-path/ip-{SERVER}:3260-iscsi-{TARGET}-lun-0"
GONE = 'state = "absent"\n'


def login(portals=f'"{SERVER}"', extra=""):
    return f'[[iscsi]]\nname = "a"\ntarget = "{TARGET}"\nportals = [{portals}]\n{extra}\n'


def lun(source="lun = 0", kind="xfs", path="/scratch"):
    return (
        f'[[mount]]\nnodes = "dgx-lab"\npath = "{path}"\ntype = "{kind}"\n'
        f'source = {{ iscsi = "a", {source} }}\n'
    )


def addresses(node):
    return sorted(session.address for session in node.storage.sessions)


def test_a_blank_node_converges_survives_a_reboot_and_is_torn_down_in_reverse(node):
    before = node.fstab
    outcome = node.apply(whole_node())
    assert outcome.remaining.converged
    told = [summary.of_outcome(outcome), outcome.approved, node.machine.journal]
    told += [file.content for path, file in node.state.files.items() if "gpud-reconcile" in path]
    assert SECRET not in repr(told)
    node.machine.put_file("/scratch/result", "precious")
    node.reboot()
    assert node.plan(whole_node()).converged

    node.forget_changes()
    node.converge(whole_node("absent"), allow=["restart"])
    order = node.changes().index
    assert order("unmount /data") < order("stop cachefilesd.service") < order("unmount /raid")
    assert order("unmount /scratch") < order(f"logout {TCP_TARGET} {SERVER}")
    assert (node.fstab, node.storage.sessions, node.storage.mounts) == (before, [], [])
    node.converge(whole_node())
    assert node.machine.text("/scratch/result") == "precious"


def test_each_portal_is_a_login_of_its_own(node):
    node.log_in_by_hand(TARGET, "192.0.2.1:3260", automatic=True)
    node.converge(login('"192.0.2.1", "192.0.2.1:3260", "192.0.2.2"'))
    assert node.changes("login", "logout", "delete-record") == [f"login {TARGET} 192.0.2.2"]


def test_a_session_that_appears_meanwhile_is_a_success(node):
    def race(what):
        if what.endswith("node.startup=automatic"):
            node.end_faults()
            node.by_hand(
                *f"iscsiadm -m node -T {TARGET} -p {SERVER}:3260 -I default --login".split()
            )

    node.machine.after_change = race
    assert actions(node.converge(login()))[-1] == "login"
    assert (addresses(node), node.changes("logout", "delete-record")) == ([SERVER], [])


def test_other_records_and_logins_stay_as_they_are(node):
    node.log_in_by_hand("iqn.2000-01.com.example:theirs", f"{SERVER}:3260", automatic=True)
    node.log_in_by_hand(TARGET, "192.0.2.9:3260")
    records = {path: file.content for path, file in node.state.files.items() if "/nodes/" in path}
    node.converge(login())
    node.converge(login(extra=GONE))
    assert {path: node.machine.text(path) for path in records} == records
    assert addresses(node) == [SERVER, "192.0.2.9"]


def test_a_record_of_another_interface_is_not_overwritten(node):
    node.log_in_by_hand(TARGET, f"{SERVER}:3260")
    plan = node.plan(login(extra='transport = "iser"'))
    assert ("would overwrite" in only_blocker(plan).reason, actions(plan.steps)) == (
        True,
        ["load-module"],
    )


def test_a_dead_portal_keeps_neither_the_other_nor_the_mount_waiting(node):
    node.storage.down.append("192.0.2.9")
    body = login(f'"192.0.2.9", "{SERVER}"') + lun()
    assert only_blocker(node.apply(body).remaining).waiting
    assert node.mount_at("/scratch")
    node.storage.down.clear()
    assert "mount" not in actions(node.converge(body))
    assert LINK in node.fstab


def test_a_refused_portal_keeps_no_other_from_its_login(node):
    node.storage.down.append("192.0.2.9")
    left = node.apply(login(f'"192.0.2.9", "{SERVER}"', 'transport = "iser"') + lun()).remaining
    assert "192.0.2.9:3260 (iser): initiator reported" in only_blocker(left).reason
    assert node.mount_at("/scratch")


def test_a_lost_session_is_reported_and_never_logged_out(node):
    node.converge(login() + lun())
    node.storage.down.append(SERVER)
    plan = node.plan(login() + lun(), allow=["restart", "kill"])
    assert (plan.steps, [why.waiting for _, why in plan.blocked]) == ((), [True, True])


def test_a_line_that_would_stop_the_boot_is_mended_and_keeps_its_source(node):
    node.log_in_by_hand(TARGET, f"{SERVER}:3260")
    uuid = iscsi.target_of(node.state, TARGET).luns[0].wwid[-8:]
    node.add_to_fstab(f"UUID={uuid} /scratch xfs defaults 0 2\n")
    node.state.enabled.remove(iscsi.UNIT)
    node.converge(login() + lun())
    assert f"UUID={uuid} /scratch xfs _netdev,nofail 0 2\n" in node.fstab
    node.reboot()
    assert (node.storage.emergency, bool(node.mount_at("/scratch"))) == (False, True)


def test_a_wwid_finds_its_lun_or_guards_the_number(node):
    wwid = iscsi.target_of(node.state, TARGET).luns[1].wwid
    left = node.apply(login() + lun(f'lun = 0, wwid = "{wwid}"')).remaining
    assert f"LUN 1 ({wwid})" in only_blocker(left).reason
    node.converge(login() + lun(f'wwid = "3{wwid[4:].upper()}"', "ext4"))
    assert LINK.replace("lun-0", "lun-1") in node.fstab


@pytest.mark.parametrize(
    ("content", "said"),
    [("", f"`mkfs.xfs {LINK}`"), ("gpt", "has partitions"), ("unknown", "holds data")],
)
def test_only_a_blank_lun_gets_the_command_that_formats_it(node, content, said):
    iscsi.target_of(node.state, TARGET).luns[0].type = content
    before = node.fstab
    blocker = only_blocker(node.apply(login() + lun()).remaining)
    assert (said in f"{blocker}", "mkfs" in blocker.fix, node.fstab) == (True, not content, before)


def test_a_lun_is_never_mounted_through_two_paths(node):
    node.converge(login(f'"{SERVER}", "192.0.2.2"'))
    node.mount_by_hand(LINK.replace(SERVER, "192.0.2.2"), "/by-hand", "xfs")
    node.converge(login(f'"{SERVER}", "192.0.2.2"') + lun())
    assert node.mount_at("/scratch").device == node.mount_at("/by-hand").device


def test_a_filesystem_that_lives_on_unseen_is_neither_mounted_again_nor_logged_out(node):
    node.converge(login() + lun("lun = 1", "ext4"))
    node.storage.detached.append(node.mount_at("/scratch").source.removeprefix("/dev/"))
    node.by_hand("umount", "/scratch")
    blocked = dict(node.apply(login('"192.0.2.2"') + lun("lun = 1", "ext4")).remaining.blocked)
    assert "another path" in blocked["mount[/scratch]"].reason
    assert "the kernel holds" in blocked["iscsi[a]"].reason


def test_two_entries_for_one_lun_end_on_one_path(node):
    both = login(f'"{SERVER}", "192.0.2.2"')
    node.converge(both)
    node.add_to_fstab(f"{LINK.replace(SERVER, '192.0.2.2')} /other xfs _netdev\n")
    node.apply(both + lun() + lun(path="/other"))
    assert len(node.storage.mounts) == 1
    node.converge(both + lun() + lun(path="/other"))
    assert node.mount_at("/scratch").device == node.mount_at("/other").device


def test_a_lun_that_another_node_still_has_is_not_taken_over(node):
    node.converge(login())
    device = node.machine.follow(LINK.replace("lun-0", "lun-1"))
    node.machine.put_file(device, "\0" * 1120 + "\x04")
    assert "another node" in only_blocker(node.plan(login() + lun("lun = 1", "ext4"))).reason
    node.converge(login() + lun())
    assert "no other may mount it" in node.plan(login()).orphans[0].orphan


def test_a_lun_cannot_pass_for_a_local_disk(node):
    node.converge(login())
    uuid = iscsi.target_of(node.state, TARGET).luns[0].wwid[-8:]
    plan = node.plan(f'[[mount]]\npath = "/s"\nsource = "UUID={uuid}"\ntype = "xfs"')
    assert ("only one node" in only_blocker(plan).reason, plan.steps) == (True, ())


def test_a_guard_that_does_not_match_what_is_mounted_is_never_in_sync(node):
    node.converge(login() + lun())
    assert "WWID naa.1" in only_blocker(node.plan(login() + lun('lun = 0, wwid = "naa.1"'))).reason


def test_no_logout_under_a_mount(node):
    node.converge(login() + lun())
    for body in (login(extra=GONE), login('"192.0.2.2"') + lun()):
        assert "/scratch is mounted" in only_blocker(node.apply(body).remaining).reason
    assert addresses(node) == [SERVER, "192.0.2.2"]
    node.by_hand("umount", "/scratch")
    node.converge(login('"192.0.2.2"') + lun())
    assert (addresses(node), "192.0.2.2" in node.fstab) == (["192.0.2.2"], True)


def test_a_plan_that_changes_the_portal_shows_the_line_that_follows_the_login(node):
    node.converge(login() + lun())
    moved = login('"192.0.2.2"') + lun()
    plan = node.plan(moved)
    [edit] = [edit for each in plan.resources for step in each.postponed for edit in step.edits]
    assert f"\n-{LINK} /scratch xfs _netdev,nofail 0 0\n+<LUN 0 of a> /scratch xfs" in edit.diff
    node.apply(moved, approved=plan)
    assert LINK.replace(SERVER, "192.0.2.2") in node.fstab


def test_prune_removes_the_logins_that_gpud_made(node):
    node.log_in_by_hand(TARGET, "192.0.2.2:3260")
    node.converge(login(f'"{SERVER}", "192.0.2.2"') + lun())
    assert actions(node.apply("").remaining.steps) == []
    node.converge("", allow=["prune"])
    assert (addresses(node), node.store.load_ledger().records) == (["192.0.2.2"], {})


def test_a_changed_secret_reaches_the_record_without_a_logout(node):
    node.converge(whole_node())
    node.machine.put_file(SECRET_FILE, "\ufeffanother-secret\r\n", 0o644)
    outcome = node.apply(whole_node())
    assert actions(each.step for each in outcome.results) == ["set-chap"]
    assert "chmod 600" in outcome.warnings[0]
    assert "password = another-secret\n" in node.machine.text(
        f"/etc/iscsi/nodes/{TCP_TARGET}/{SERVER},3260"
    )


@pytest.mark.parametrize(
    ("secret", "said"),
    [
        ("wrong", "authorization failure"),
        ("a\nnode.startup = b", "does not hold"),
        (None, "missing"),
    ],
)
def test_a_bad_secret_is_named_and_blocks_only_its_mount(node, secret, said):
    node.state.files.pop(SECRET_FILE)
    if secret:
        node.machine.put_file(SECRET_FILE, secret, 0o600)
    blocked = dict(node.apply(whole_node()).remaining.blocked)
    assert set(blocked) == {"iscsi[scratch]", "mount[/scratch]"}
    assert said in blocked["iscsi[scratch]"].reason


def test_a_missing_tool_or_interface_is_named(node):
    assert "no interface eth9" in only_blocker(node.plan(login(extra='interface = "eth9"'))).reason
    node.storage.uninstalled.append("iscsiadm")
    assert "install open-iscsi" in only_blocker(node.plan(login())).reason


@pytest.mark.parametrize("place", [SECRET_FILE, "/etc/gpud"])
def test_a_secret_that_others_can_replace_reaches_no_record(node, place):
    node.converge(whole_node())
    node.machine.put_file(SECRET_FILE, "another-secret", 0o600)
    [planned] = node.plan(whole_node()).steps
    node.state.files[place].mode = 0o777
    assert only_blocker(node.plan(whole_node())).reason == f"others can write {place}"
    with pytest.raises(HostError, match="others can write"):
        planned.effect.run(node.host)
