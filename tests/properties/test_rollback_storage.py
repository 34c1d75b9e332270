"""Apply A, apply B, roll back: the node equals a twin that only ever got A. For storage."""

from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from gpud.core.context import Rollback
from gpud.sim import cachefilesd, dgx_os, iscsi
from gpud.system.cachefilesd import DROP_IN
from tests.properties import storage_cases as cases
from tests.properties.rolling_back import there_and_back
from tests.properties.storage_cases import CONSENTS, PORTALS, TARGET, by_hand, files
from tests.support.node import Crash, Node

fewer = settings(max_examples=max(1, settings.default.max_examples // 3))
RECORD = f"iscsiadm -m node -T {TARGET} -p {PORTALS[0]}:3260 -I default"


def _list(node, line):
    node.machine.put_file("/etc/fstab", node.machine.text("/etc/fstab") + f"{line}\n")
    node.systemctl("daemon-reload")


def _share(node, how):
    if "listed" in how:
        _list(node, "nas:/v1\t/data  nfs  ro,vers=3  0 0")
    if "mounted" in how:
        node.machine.put_file("/data", None, 0o755)
        mounting = "mount -t nfs -o ro,vers=3 --source nas:/v1 --target /data"
        assert by_hand(node, *mounting.split()).status == 0


def _cache(node, how):
    if "on its disk" in how:
        _list(node, "LABEL=raid /raid ext4 nofail")
        node.machine.put_file("/raid", None, 0o755)
        assert by_hand(node, "mount", "--target", "/raid").status == 0
        node.machine.put_file("/raid/old", None, 0o700)
        node.machine.put_file(cachefilesd.CONFIG, "# ours\ndir /raid/old\nbrun 30%\n")
    if "running" in how:
        node.machine.put_file(cachefilesd.SWITCH, "RUN=yes\n")
        node.systemctl("restart", cachefilesd.UNIT)


def _login(node, how):
    if "recorded" in how:
        by_hand(node, *f"{RECORD} -o new".split())
    if "logged in" in how:
        for key, value in ("authmethod", "CHAP"), ("username", "dgx"), ("password", "the-secret"):
            by_hand(node, *f"{RECORD} -o update -n node.session.auth.{key} -v {value}".split())
        assert by_hand(node, *f"{RECORD} --login".split()).status == 0


@st.composite
def sites(draw):
    """A node on which someone has set up by hand some of what the files name."""
    node = Node()
    dgx_os.add_storage(node.machine)
    cases.equip(node)
    _share(node, draw(st.sampled_from(["", "listed", "mounted", "listed, mounted"])))
    _cache(node, draw(st.sampled_from(["", "running", "running on its disk"])))
    _login(node, draw(st.sampled_from(["", "recorded", "recorded, logged in"])))
    return node


def seen_from_outside(node):
    """By the simulator's own state. Folders and the data in them stay, as the plan says."""
    state, storage = node.state, node.state.storage
    records = {
        path: sorted(file.content.split("\n"))
        for path, file in state.files.items()
        if "/iscsi/nodes/" in path and file.content
    }
    return {
        "mounts": sorted(
            (each.path, each.volume, sorted({*each.flags, *storage.superblocks[each.device][1:]}))
            for each in storage.mounts
        ),
        "fstab": sorted(node.machine.text("/etc/fstab").split("\n")),
        "sessions": sorted((each.target, each.address) for each in storage.sessions),
        "records": records,
        "cache": [each.paths for each in state.processes if each.name == "cachefilesd"],
        "its files": [
            node.machine.text(p) for p in (cachefilesd.CONFIG, cachefilesd.SWITCH, DROP_IN)
        ],
        "enabled": sorted({*state.enabled} - {iscsi.UNIT}),
    }


@fewer
@given(sites(), files, files)
def test_nothing_of_the_later_file_is_left(node, earlier, edit):
    twin, plan = there_and_back(node, earlier.body, earlier.edited(edit).body, CONSENTS)
    cases.assert_satisfied(node, earlier)
    ours, theirs = seen_from_outside(node), seen_from_outside(twin)
    if any("without its other settings" in what for _, what in plan.stays):
        del ours["records"], theirs["records"]
    assert ours == theirs


@fewer
@given(sites(), files, st.integers(1, 60))
def test_an_apply_that_was_killed_is_rolled_back_too(node, later, moment):
    before = seen_from_outside(node)
    node.crash_after(moment)
    with suppress(Crash):
        node.apply(later.body, allow=CONSENTS)
    node.end_faults()
    node.converge("", allow=CONSENTS, rollback=Rollback())
    assert seen_from_outside(node) == before
    assert node.store.load_ledger().records == {}
