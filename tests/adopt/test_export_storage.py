"""`gpud export` of logins, mounts and the cache."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpud.sim import cachefilesd, iscsi
from gpud.system.fstab import holds_secret
from tests.adopt.shell import FEWER, body, exported, gpud, tables
from tests.storage.scenarios import ISER_TARGET, SECRET, SERVER, TCP_TARGET, whole_node
from tests.storage.world import StorageNode

OPEN_TARGET = "iqn.2000-01.com.example:nas.scratch"
LUN = f"/dev/disk/by-path/ip-{SERVER}:3260-iscsi-{OPEN_TARGET}-lun-"

# By mount point: the line, and whether gpud could take it over as it is.
LINES = {
    "/data": (f"{SERVER}:/srv/data /data nfs vers=4.2,rdma,fsc 0 0", True),
    "/my home": ("nas:/home/ /my\\040home/ nfs4 defaults,_netdev,nofail # ours", False),
    "/a b": ("nas:/a\\040b /a\\040b/ nfs4 defaults,_netdev,nofail 0 0 # ours", True),
    "/old": ("nas:/old\t/old\tnfs\tvers=3,ro,noauto\t0\t0", True),
    "/lustre": ("10.0.0.1@o2ib:/fs /lustre lustre flock,_netdev 0 0", True),
    "/leaky": (f"//nas/leaky /leaky cifs user=a,password=x,,{SECRET} 0 0", False),
    "/scratch": (f"{LUN}0 /scratch xfs _netdev 0 2", True),
    "/early": (f"{LUN}1 /early ext4 defaults 0 0", False),
    "/beegfs": ("beegfs_nodev /beegfs beegfs cfgFile=/etc/beegfs/client.conf 0 0", False),
}


def start_cache(node):
    node.machine.put_file(cachefilesd.SWITCH, "RUN=yes\n")
    node.systemctl("restart", cachefilesd.UNIT)


def mounted(node):
    return {each.path: (each.type, node.options_at(each.path)) for each in node.storage.mounts}


def paths(text):
    return {table["path"] for table in tables(text, "mount")}


@st.composite
def set_up_by_hand(draw):
    node = StorageNode()
    node.log_in_by_hand(OPEN_TARGET, f"{SERVER}:3260", automatic=True)
    chosen = draw(st.lists(st.sampled_from([*LINES]), unique=True, min_size=1))
    node.add_to_fstab("".join(f"{LINES[path][0]}\n" for path in chosen))
    if draw(st.booleans()):
        start_cache(node)
    node.reboot()
    return node, chosen


@FEWER
@given(set_up_by_hand())
def test_a_sound_node_is_exported_whole_and_the_export_rebuilds_it(tmp_path_factory, case):
    node, chosen = case
    printed = exported(node, tmp_path_factory.getbasetemp())
    sound = {path for path in chosen if LINES[path][1]}
    assert paths(printed.out) == sound
    assert all(f"mount[{path}] is left out" in printed.err for path in {*chosen} - sound)
    assert SECRET not in "".join(printed)

    new = StorageNode()
    new.converge(body(printed.out))
    assert mounted(new) == {path: how for path, how in mounted(node).items() if path in sound}
    assert cachefilesd.proc_files(new.state) == cachefilesd.proc_files(node.state)


def _unmount(node):
    if node.storage.mounts and not node.storage.down:
        node.host.run(["umount", node.storage.mounts[-1].path], 1)


def _go_stale(node):
    for each in node.storage.mounts[:1]:
        each.stale = True


TROUBLES = [
    _unmount,
    _go_stale,
    StorageNode.reboot,
    lambda node: node.storage.down.append(SERVER),
    lambda node: node.systemctl("disable", iscsi.UNIT),
    lambda node: node.systemctl("disable", cachefilesd.UNIT),
    lambda node: node.add_to_fstab(node.fstab.splitlines()[-1] + "\n"),
    lambda node: node.machine.put_file("/etc/fstab", node.fstab.replace("fsc", "ro")),
    lambda node: node.machine.put_file("/etc/fstab", ""),
    lambda node: node.add_to_fstab("nas:/x /\udcff\\012x nfs\nnas:/root /usr nfs ro,rw\n"),
    lambda node: node.machine.put_file(cachefilesd.CONFIG, "dir /var/cache/fscache\nbrun 1\n"),
    lambda node: node.apply(whole_node()),
]


@FEWER
@given(set_up_by_hand(), st.lists(st.sampled_from(TROUBLES), min_size=1, max_size=4))
def test_a_node_in_any_trouble_is_in_sync_with_its_export(tmp_path_factory, case, troubles):
    node, _ = case
    for trouble in troubles:
        trouble(node)
    printed = exported(node, tmp_path_factory.getbasetemp())
    assert SECRET not in "".join(printed)
    for path in mounted(node).keys() - {"/raid"} - paths(printed.out):
        assert f"mount[{path}] is left out" in printed.err


def test_logins_and_luns_are_named_and_chap_stays_on_the_node(tmp_path):
    node = StorageNode()
    node.converge(whole_node())
    printed = exported(node, tmp_path)
    assert tables(printed.out, "iscsi") == [
        {"nodes": "dgx-lab", "name": "iser", "target": ISER_TARGET}
        | {"portals": [f"{SERVER}:3261"], "transport": "iser"},
        {"nodes": "dgx-lab", "name": "tcp", "target": TCP_TARGET, "portals": [SERVER]},
    ]
    wwid = node.storage.targets[TCP_TARGET].luns[1].wwid
    assert tables(printed.out, "mount")[-1]["source"] == {"iscsi": "tcp", "lun": 1, "wwid": wwid}
    [cache] = tables(printed.out, "cachefilesd")
    assert (cache["dir"], cache["brun"]) == ("/raid/cache", "25%")
    assert "iscsi[tcp] logs in with CHAP" in printed.err
    assert SECRET not in "".join(printed)


def test_portals_share_a_table_and_like_targets_get_different_names(tmp_path):
    node = StorageNode()
    node.log_in_by_hand(OPEN_TARGET, "192.0.2.1:3260")
    node.log_in_by_hand(OPEN_TARGET, "[fd00::1]:3260")
    node.log_in_by_hand("iqn.2000-01.org.example:scratch", "192.0.2.9:3260", automatic=True)
    found = tables(exported(node, tmp_path).out, "iscsi")
    assert [(each["name"], each["portals"], each.get("automatic")) for each in found] == [
        ("scratch", ["192.0.2.1", "fd00::1"], False),
        ("scratch-2", ["192.0.2.9"], None),
    ]


def test_a_mount_without_a_line_is_offered_as_a_comment_that_works(tmp_path):
    node = StorageNode()
    node.mount_by_hand("nas:/datasets", "/data", options="vers=4.1,ro")
    node.mount_by_hand("nas:/datasets/inner", "/data/inner", options="vers=4.1,ro")
    node.mount_by_hand("pods:/volume", "/var/lib/kubelet/pods/1")
    printed = exported(node, tmp_path)
    [warning] = printed.err.splitlines()
    assert "mount[/data] is left out: with it, gpud would add it to fstab" in warning
    offer = printed.out[printed.out.index("# [[mount]]") :].replace("# ", "")
    assert tables(offer, "mount")[0]["options"] == ["ro", "vers=4.1"]
    node.converge(offer)
    assert not node.changes("mount", "unmount", "remount")


@pytest.mark.parametrize(
    "line",
    [
        f"//nas/a /a cifs username=me%{SECRET}",
        f"//nas/a /a cifs PASS={SECRET}",
        f"mon:/ /a ceph name=admin,secret={SECRET}",
        f"https://me:{SECRET}@nas/dav /a davfs _netdev",
        f"curlftpfs#me:{SECRET}@nas /a fuse _netdev",
        f"curlftpfs#nas /a fuse _netdev,user=me:{SECRET}",
        f"bucket /a fuse.s3fs _netdev,passphrase={SECRET}",
    ],
)
def test_no_secret_in_fstab_is_printed(line, tmp_path):
    node = StorageNode()
    node.add_to_fstab(f"{line} 0 0\n")
    printed = exported(node, tmp_path)
    assert SECRET not in "".join(printed)
    assert "holds a secret" in printed.err


def test_a_file_of_credentials_is_no_secret(tmp_path):
    node = StorageNode()
    node.add_to_fstab("//nas/share /share cifs credentials=/root/smb,uid=1000 0 0\n")
    node.reboot()
    [table] = tables(exported(node, tmp_path).out, "mount")
    assert table["options"] == ["credentials=/root/smb", "uid=1000"]


def test_a_lun_is_never_given_to_a_second_node(tmp_path):
    node = StorageNode()
    node.converge(whole_node())
    printed = gpud(node, "export", "--nodes", "dgx-lab,dgx02")
    assert paths(printed.out) == {"/data"}
    assert "corrupted when two nodes mount it" in printed.err


def test_a_new_mount_refers_to_the_login_that_the_file_has(tmp_path):
    node, file = StorageNode(), tmp_path / "cluster.toml"
    node.converge(whole_node())
    file.write_text("version = 1\n" + whole_node().partition("[[mount]]")[0])
    gpud(node, "export", "--into", file)
    assert len(tables(file.read_text(), "iscsi")) == 2
    assert tables(file.read_text(), "mount")[-1]["source"]["iscsi"] == "scratch"
    gpud(node, "plan", "--check", "-c", file)


@pytest.mark.parametrize(
    "source", ["a@tcp:b@tcp:/fs", "fd00::1@tcp:/fs", "me@nas:dir", "nas:/a@b", "me@id.fs=/"]
)
def test_an_at_sign_alone_is_no_secret(source):
    assert not holds_secret(source, ["user=me"])
