"""An edit to a mount's options reaches the live mount, wherever the kernel reports them."""

import pytest

from gpud.host.mountinfo import Mounted
from gpud.kinds.storage.mount import options
from tests.config.test_file import only_error
from tests.support.node import actions, only_blocker, parse

from .scenarios import NFS_EDITS, nfs
from .test_mount import ANEW, entry


def weka(listed):
    return entry("/weka", "backend/default", "wekafs", listed)


def raid(listed):
    return entry("/raid", "LABEL=raid", "ext4", listed)


@pytest.mark.parametrize(("old", "new", "shown"), NFS_EDITS)
def test_an_nfs_option_is_mounted_anew_with_consent(node, old, new, shown):
    node.converge(nfs(old))
    assert "must be mounted anew" in only_blocker(node.apply(nfs(new)).remaining).reason
    assert shown not in node.options_at("/data")
    assert actions(node.converge(nfs(new), allow=["restart"])) == ["unmount", "mount"]
    assert shown in node.options_at("/data")
    assert node.plan(nfs(new)).warnings == ()


@pytest.mark.parametrize("dropped", ["noacl", "nordirplus", "local_lock=all", "write=wait"])
def test_a_dropped_one_goes_back_to_its_default(node, dropped):
    node.converge(nfs(f"vers=3,{dropped}"))
    assert actions(node.converge(nfs("vers=3"), allow=["restart"])) == ANEW
    assert dropped not in node.options_at("/data")


@pytest.mark.parametrize(
    ("shown", "wanted", "said"),
    [
        ("vers=4.2,fsc=a", "fsc=b", ["fsc=b wanted, fsc=a there"]),
        ("vers=4.2,fsc", "fsc=b", []),
        ("vers=4.2", "fsc=b", ["fsc wanted, nofsc there"]),
        ("vers=4.2", "xprtsec=tls", ["xprtsec=tls wanted, xprtsec=none there"]),
        ("vers=3,mountproto=tcp6", "mountproto=tcp", []),
        ("vers=3,mountport=20048", "mountport=0", []),
        (
            "vers=3,mountport=20048",
            "mountport=635",
            ["mountport=635 wanted, mountport=20048 there"],
        ),
        ("vers=4.2,sec=null", "sec=none", []),
    ],
)
def test_what_only_some_kernels_or_servers_show(shown, wanted, said):
    found = options.shown_by_kernel(Mounted("/data", type="nfs", options=shown.split(",")))
    assert [*map(str, options.differences(options.meaning([wanted]), {}, found))] == said


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("commit=5", "commit=60", "commit=60 wanted, commit=5 there"),
        ("discard", "nodiscard", "nodiscard wanted, discard there"),
        ("defaults", "lazytime", "lazytime wanted, nolazytime there"),
    ],
)
def test_so_is_an_option_of_another_filesystem(node, old, new, said):
    node.converge(raid(old))
    assert said in only_blocker(node.apply(raid(new)).remaining).reason
    node.converge(raid(new), allow=["restart"])
    assert new in node.options_at("/raid")


@pytest.mark.parametrize("then", ["reboot", "unmount", "take it back"])
@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("defaults", "discard", "discard"),
        ("defaults", "commit=60", "commit=60"),
        ("defaults", "prjquota,noatime", "prjquota"),
        ("discard", "defaults", "dropping discard"),
    ],
)
def test_one_that_is_added_or_dropped_is_warned_of_until_the_next_mount(node, old, new, said, then):
    node.converge(raid(old))
    before = node.plan(raid(new)).warnings
    assert "unmount" not in actions(node.converge(raid(new)))
    [warning] = node.apply(raid(new)).remaining.warnings
    assert f": {said} counts only from its next mount" in warning
    assert before == (warning,)
    if then == "reboot":
        node.reboot()
    elif then == "unmount":
        node.by_hand("umount", "/raid")
    assert node.apply(raid(old if then == "take it back" else new)).remaining.warnings == ()


def test_an_option_that_only_says_when_to_mount_is_not_warned_of(node):
    node.converge(raid("defaults"))
    assert node.apply(raid("_netdev,x-systemd.mount-timeout=9")).remaining.warnings == ()


def test_but_never_for_a_spelling_of_the_kernels_own(node):
    node.converge(raid("resuid=root,stripe=0128"))
    node.storage.superblocks[node.mount_at("/raid").device] = ["rw", "resuid=0", "stripe=128"]
    assert node.plan(raid("resuid=root,stripe=0128")).converged
    assert actions(node.converge(raid("resuid=0,stripe=128"))) == ANEW[:2]


def test_a_remount_keeps_nosymfollow_until_it_is_dropped(node):
    node.converge(raid("nosymfollow"))
    node.converge(raid("nosymfollow,noatime"))
    assert {"nosymfollow", "noatime"} <= node.options_at("/raid")
    assert actions(node.converge(raid("noatime")))[-1] == "remount"
    assert "nosymfollow" not in node.options_at("/raid")


def test_an_option_may_repeat_and_each_of_its_values_counts(node):
    node.converge(weka("net=ib0,net=ib1,num_cores=2"))
    assert "wekafs net=ib0,net=ib1,num_cores=2," in node.fstab
    node.converge(weka("net=ib2,net=ib1,num_cores=2"), allow=["restart"])
    assert "wekafs net=ib2,net=ib1,num_cores=2," in node.fstab
    assert {"net=ib2", "net=ib1"} <= node.options_at("/weka")


def test_gpfs_options_are_not_taken_for_the_generic_switches(node):
    body = entry("/gpfs", "gpfs0", "gpfs", "rw,mtime,atime,nodev,dev=gpfs0")
    assert actions(node.converge(body))[-1] == "mount"
    assert node.plan(body).converged


@pytest.mark.parametrize(
    ("listed", "said"),
    [
        ("mountproto=tcpn", "NFS refuses `mountproto=tcpn`; write one of tcp, udp"),
        ("mountproto=rdma", "write one of tcp, udp"),
        ("vers=4.1,mountproto=tcp", "NFS 4 refuses `mountproto`"),
        ("proto=", "write one of tcp"),
        ("vers=42", "write one of 2, 3"),
        ("sec=krb5:kerberos", "joined by colons"),
        ("lookupcache=yes", "write one of all"),
        ("rsize=1M", "without a unit"),
        ("timeo=0", "from 1 up"),
        ("port=70000", "from 0 to 65535"),
        ("nconnect", "write a whole number"),
        ("hard=1", "`hard` takes no value"),
        ("mountproto=tcp,mountproto=udp", "contradicts"),
        ("nofsc,fsc=a", "contradicts"),
    ],
)
def test_a_value_that_nfs_would_refuse_never_reaches_fstab(listed, said):
    assert said in only_error(nfs(listed))[1]


@pytest.mark.parametrize("listed", ["nconnect=32", "sec=krb5p:sys", "MOUNTPROTO=TCP", "fsc=a"])
def test_unusual_values_are_taken(listed):
    assert parse(nfs(listed)).desired("dgx01").entries


@pytest.mark.parametrize(
    "listed", ["softerr", "posix", "sloppy,novel", "mounthost=nas", "mountaddr=192.0.2.1"]
)
def test_rarer_nfs_options_are_mounted(node, listed):
    node.converge(nfs(f"vers=3,{listed}"))
    assert not any("did not help" in each for each in node.plan(nfs(f"vers=3,{listed}")).warnings)
