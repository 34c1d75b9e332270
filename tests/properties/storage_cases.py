"""Generated storage: files, drift, and what it means for a simulated node to satisfy a file."""

from contextlib import suppress
from dataclasses import dataclass, field

from hypothesis import strategies as st

from gpud.host.errors import DeadlineError
from gpud.sim import cachefilesd, iscsi, mounts

TARGET = "iqn.2000-01.com.example:nas"
FOREIGN_TARGET = "iqn.2000-01.com.example:theirs"
FOREIGN_LINES = "# site\r\n  other:/home\t/home nfs  ro\nnonsense\n"
PORTALS = "192.0.2.1", "192.0.2.2"
SECRET_FILE = "/etc/gpud/nas.secret"
ABSENT = "absent"
# What is written, and what the kernel must then show.
OPTIONS = {
    "vers=4,tcp,intr,nolock": {"rw", "vers=4.2"},
    "vers=4,rsize=9999999,noatime": {"rw", "noatime"},
    "ro,nfsvers=3": {"ro", "vers=3"},
    "rdma,fsc,vers=4.1": {"rw", "proto=rdma", "fsc", "vers=4.1"},
}
# Each has a server of its own, so that none inherits another's options.
SHARES = {"/data": "nas", "/raid/sets": "archive"}
CONSENTS = ["restart", "kill"]


@dataclass
class Wanted:
    """None leaves a thing out of the file."""

    shares: dict = field(default_factory=dict)
    """By path: ABSENT, or (export, options)."""
    raid: str | None = None
    cache: int | str | None = None
    """ABSENT, or brun."""
    portals: tuple | str | None = None
    lun: int | str | None = None

    def __post_init__(self):
        """What lies on something absent is absent too."""
        if self.raid == ABSENT:
            self.shares, self.cache = self.shares | {"/raid/sets": ABSENT}, ABSENT
        elif "/raid/sets" in self.shares or self.cache is not None:
            self.raid = "mounted"
        if self.portals == ABSENT:
            self.lun = ABSENT
        elif self.portals is None:
            self.lun = None

    def edited(self, newer):
        """An entry that is deleted leaves what it did in place, which is not modelled here."""
        keys = {key: value for key, value in vars(newer).items() if value is not None}
        if isinstance(self.portals, tuple) and isinstance(newer.portals, tuple):
            keys["portals"] = tuple(sorted({*self.portals, *newer.portals}))
        return Wanted(**vars(self) | keys | {"shares": self.shares | newer.shares})

    @property
    def entries(self):
        def mount(path, value, keys):
            body = f'state = "{ABSENT}"\n' if value in (ABSENT, None) else keys()
            return [f'[[mount]]\nnodes = "dgx01"\npath = "{path}"\n{body}'] * (value is not None)

        found = mount("/raid", self.raid, lambda: 'source = "LABEL=raid"\ntype = "ext4"\n')
        found += mount(
            "/scratch",
            self.lun,
            lambda: (
                f'source = {{ iscsi = "nas", lun = {self.lun} }}\n'
                f'type = "{("xfs", "ext4")[self.lun]}"\n'
            ),
        )
        for path, share in self.shares.items():
            keys = f'source = "{SHARES[path]}:{share[0]}"\ntype = "nfs"\noptions = "{share[1]}"\n'
            found += mount(path, share, lambda keys=keys: keys)
        if self.cache is not None:
            keys = f'state = "{ABSENT}"' if self.cache == ABSENT else f"brun = {self.cache}"
            found.append(f'[[cachefilesd]]\ndir = "/raid/cache"\nbcull = 10\n{keys}\n')
        if self.portals is not None:
            gone = self.portals == ABSENT
            found.append(
                f'[[iscsi]]\nname = "nas"\ntarget = "{TARGET}"\n'
                f"portals = {[*(PORTALS if gone else self.portals)]}\n"
                f'chap = {{ user = "dgx", secret_file = "{SECRET_FILE}" }}\n'
                + f'state = "{ABSENT}"\n'
                * gone
            )
        return found

    @property
    def body(self):
        return "".join(self.entries)


_shares = st.tuples(st.sampled_from(["/v1", "/v2"]), st.sampled_from([*OPTIONS])) | st.just(ABSENT)
files = st.builds(
    Wanted,
    st.dictionaries(st.sampled_from([*SHARES]), _shares),
    st.sampled_from([None, "mounted", "mounted", ABSENT]),
    st.sampled_from([None, 20, 25, ABSENT]),
    st.sampled_from([None, PORTALS[:1], PORTALS, ABSENT]),
    st.sampled_from([None, 0, 1, ABSENT]),
)


def by_hand(node, *argv):
    length = len(node.machine.journal)
    answer = node.host.run(argv, 1)
    del node.machine.journal[length:]
    return answer


def equip(node):
    """With servers, and with a mount, a login and lines that are someone else's."""
    node.machine.put_file(SECRET_FILE, "the-secret\n", 0o600)
    iscsi.target_of(node.state, TARGET).chap = ["dgx", "the-secret"]
    node.machine.put_file("/etc/fstab", node.machine.text("/etc/fstab") + FOREIGN_LINES)
    by_hand(node, "mount", "--target", "/home")
    theirs = f"iscsiadm -m node -T {FOREIGN_TARGET} -p 192.0.2.9:3260 -I default"
    for verb in ("-o new", "-o update -n node.startup -v automatic", "--login"):
        by_hand(node, *f"{theirs} {verb}".split())
    node.systemctl("daemon-reload")


def mount_at(node, path):
    found = mounts.holder(node.state, path)
    return found if found.path == path else None


def _unmount(path):
    def unmount(node):
        with suppress(DeadlineError):
            by_hand(node, "umount", path)

    return unmount


def go_stale(node):
    if found := mount_at(node, "/data"):
        found.stale = True


def _remount_read_only(node):
    if found := mount_at(node, "/data"):
        found.flags[0] = "ro"


def _drop_line(path):
    def drop(node):
        rows = node.machine.text("/etc/fstab").split("\n")
        node.machine.put_file("/etc/fstab", "\n".join(r for r in rows if f" {path} " not in r))

    return drop


def _end_cachefilesd(node):
    node.state.processes[:] = [each for each in node.state.processes if each.name != "cachefilesd"]


def _make_logins_manual(node):
    for path, file in node.state.files.items():
        if TARGET in path and file.content:
            file.content = file.content.replace("= automatic", "= manual")


def open_a_file(node):
    if mount_at(node, "/data"):
        process = node.machine.spawn("reader", "alice")
        process.paths = ["/data/set"]
        return process
    return None


drifts = st.sampled_from(
    [
        *map(_unmount, ("/data", "/scratch", "/raid/sets")),
        *map(_drop_line, ("/data", "/scratch")),
        *(go_stale, _remount_read_only, _end_cachefilesd, _make_logins_manual, open_a_file),
        lambda node: node.machine.put_file(cachefilesd.SWITCH, "RUN=no\n"),
        lambda node: node.reboot(),
    ]
)


def assert_foreign_things_stay(node):
    assert FOREIGN_LINES in node.machine.text("/etc/fstab")
    assert mount_at(node, "/home").source == "other:/home"
    assert [each.target for each in node.state.storage.sessions].count(FOREIGN_TARGET) == 1
    assert not node.state.storage.emergency
    paths = [each.path for each in node.state.storage.mounts]
    assert len(paths) == len({*paths})


def assert_satisfied(node, wanted):
    """By the simulator's own state."""
    assert_foreign_things_stay(node)
    storage = node.state.storage
    listed = [row[1] for row in mounts.fstab_rows(node.machine.text("/etc/fstab"))]
    for path, value in {**wanted.shares, "/raid": wanted.raid, "/scratch": wanted.lun}.items():
        if value is not None:
            assert (bool(mount_at(node, path)), listed.count(path)) == (value != ABSENT,) * 2, path
    for path, share in wanted.shares.items():
        if share != ABSENT:
            found = mount_at(node, path)
            assert (found.source, found.stale) == (f"{SHARES[path]}:{share[0]}", False)
            assert OPTIONS[share[1]] <= {*found.flags, *storage.superblocks[found.device][1:]}
    if isinstance(wanted.lun, int):
        found = mount_at(node, "/scratch")
        assert (found.volume, found.stale) == (storage.targets[TARGET].luns[wanted.lun].wwid, False)
    if wanted.portals is not None:
        addresses = {each.address for each in storage.sessions if each.target == TARGET}
        assert addresses == set() if wanted.portals == ABSENT else addresses >= {*wanted.portals}
    daemons = [each for each in node.state.processes if each.name == "cachefilesd"]
    if wanted.cache == ABSENT:
        assert not daemons
    elif wanted.cache:
        assert [each.paths for each in daemons] == [["/raid/cache"]]
        [started_with] = node.state.units[cachefilesd.UNIT].started_with[cachefilesd.CONFIG]
        assert f"brun {wanted.cache}%" in started_with


def snapshot(node):
    storage = node.state.storage
    return (
        sorted((each.path, each.volume, each.flags) for each in storage.mounts),
        sorted((each.target, each.address) for each in storage.sessions),
        sorted(node.machine.text("/etc/fstab").split("\n")),
    )
