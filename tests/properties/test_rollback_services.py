"""Apply one file, apply another, and roll back: nothing of the second is left unsaid."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace

from hypothesis import given, settings
from hypothesis import strategies as st

from gpud.core.context import Rollback
from gpud.sim.units import FABRIC_MANAGER
from tests.properties import ldap_cases, service_cases
from tests.services.test_file import file
from tests.support.node import Crash

CONSENTS = service_cases.ALL_CONSENTS
NEW_UNIT = "/etc/systemd/system/new.service"
UNIT_TEXT = "[Service]\nExecStart=/bin/new\n[Install]\nWantedBy=multi-user.target\n"
consents = st.sampled_from([CONSENTS, CONSENTS, []])
kills = st.none() | st.integers(1, 60)
fewer = settings(max_examples=max(1, settings().max_examples // 3))

# Of each group a file has one, or none.
EXTRAS = [
    [
        file("/etc/old", "found"),
        file("/etc/old", "one"),
        file("/etc/old", "two", mode="0600", owner="mlops"),
        file("/etc/old", state="absent"),
    ],
    [
        file("/srv/old", state="directory", mode="0700", group="mlops"),
        file("/srv/old", state="absent") + file("/srv/old/data", state="absent"),
        file("/srv/old/data", "new") + file("/srv/old/more/x", "x"),
    ],
    [
        file("/opt/a/b/c", "one"),
        file("/opt/a/b/c", "two", mode="0755") + file("/opt/a", state="directory"),
    ],
    [file("/etc/link", state="absent")],
    [
        file(NEW_UNIT, UNIT_TEXT),
        file(NEW_UNIT, UNIT_TEXT)
        + '[[unit]]\nname = "new"\nstate = "running"\nenabled = true\noverride.Service.Nice = 3\n',
    ],
]
FABRIC_EXTRAS = ["", "hold = true\n", "config.FABRIC_MODE = 1\nconfig.NEW_KEY = 1\n"]


@dataclass(frozen=True)
class File:
    services: service_cases.Wanted
    extras: tuple
    fabric: str

    @property
    def body(self):
        section = "[[fabricmanager]]\n"
        return self.services.body.replace(section, section + self.fabric) + "".join(self.extras)


# MIG has a property of its own.
files = st.builds(
    File,
    service_cases.files.map(lambda wanted: replace(wanted, instances=None)),
    st.tuples(*(st.just("") | st.sampled_from(group) for group in EXTRAS)),
    st.sampled_from(FABRIC_EXTRAS),
)


@st.composite
def nodes(draw):
    node = draw(service_cases.nodes())
    node.machine.put_file("/etc/old", "found", 0o640, 1000, 1000)
    node.machine.put_file("/srv/old", None, 0o750, 1000, 1000)
    node.machine.put_file("/srv/old/data", "found", 0o604)
    node.machine.put_link("/etc/link", "old")
    if draw(st.booleans()):
        node.machine.put_file(f"{node.store.folder}/backups/etc/old.first", "from long ago", 0o600)
    return node


def apply(node, body, **options):
    """Returns the first plan, which must have each step and each path that then changes."""
    plan = node.plan(body, allow=CONSENTS, **options)
    node.forget_changes()
    ran = node.converge(body, approved=plan, allow=CONSENTS, **options)
    assert not plan.blocked
    assert not Counter(step.id for step in ran) - Counter(step.id for step in plan.steps)
    shown = {edit.subject for step in plan.steps for edit in step.edits}
    for verb, path in (change.split(" ", 1) for change in node.changes("write", "remove", "link")):
        assert {path, f"folder {path}", f"symlink {path}"} & shown, (verb, path)
    return plan


def state_of(node):
    """From the simulator alone. Each fact is named by a word that a plan would use for it."""
    state = node.state
    facts = {
        ("file", path): (each.content, each.target, each.mode, each.uid, each.gid)
        for path, each in state.files.items()
        if not path.startswith(("/var", "/run"))
        # These folders of systemd's stay, empty.
        and not (each.content is None and path.startswith(("/etc/systemd", "/etc/modules-load.d")))
    }
    for name, unit in state.units.items():
        if unit.active in ("active", "activating"):
            facts["running", name] = _outdated_settings(node, unit)
    facts |= {("enabled", name): True for name in state.enabled}
    facts |= {("module", name): True for name in state.modules}
    facts |= {("held", name): True for name in state.held}
    return facts | {("package", "Fabric Manager"): state.packages}


def _outdated_settings(node, unit):
    """What it runs with that its files no longer say. systemd itself acts on Restart=."""
    now = {path: [node.machine.text(path) or ""] for path in unit.started_with if path[0] == "/"}
    now |= unit.settings
    keys = {*now, *unit.started_with} - {"Restart"}
    return {
        key: unit.started_with.get(key)
        for key in keys
        if unit.started_with.get(key) != now.get(key)
    }


def unexplained(node, twin, plan):
    ours, theirs = state_of(node), state_of(twin)
    said = " ".join(what for _, what in plan.stays)
    differing = {fact for fact in ours | theirs if ours.get(fact) != theirs.get(fact)}
    # A unit that someone had forgotten to restart may have been restarted since.
    differing -= {fact for fact in differing if fact in theirs and ours.get(fact) == {}}
    if "stays installed" in said:
        # This comes with the package.
        differing -= {("file", f"/lib/systemd/system/{FABRIC_MANAGER}")}
    if f"{service_cases.COPY} stays" in said:
        # Under that copy the twin's is still starting.
        differing -= {("running", FABRIC_MANAGER)}
    unsaid = [
        fact for fact in differing if f"{fact[1]} stays" not in re.sub(r" [\d.]+ ", " ", said)
    ]
    return {fact: (ours.get(fact), theirs.get(fact)) for fact in unsaid}


def there_and_back(node, first, later, consents, killed_after):
    apply(node, first)
    spared = node.plan(first).spared
    twin = node.twin()
    for body in later:
        node.crash_after(killed_after or -1)
        with suppress(Crash):
            node.apply(body, allow=consents)
        node.end_faults()
    plan = apply(node, first, rollback=Rollback(spared))
    assert unexplained(node, twin, plan) == {}
    again = node.plan(first)
    assert (again.converged, {each.resource for each in again.orphans} - spared) == (True, set())
    assert node.store.load_ledger().pending == {}


@fewer
@given(nodes(), files, st.lists(files, min_size=1, max_size=2), consents, kills)
def test_units_files_modules_and_fabric_manager(node, first, later, allow, killed_after):
    there_and_back(node, first.body, [each.body for each in later], allow, killed_after)
    service_cases.assert_satisfied(node, first.services)


@fewer
@given(ldap_cases.nodes(), st.none() | ldap_cases.files, ldap_cases.files, consents, kills)
def test_the_directory(node, first, later, allow, killed_after):
    if first is None:
        # Whatever an earlier file left would be an orphan, which a rollback spares.
        node.apply("", allow=["prune", "restart"])
    there_and_back(node, first.body if first else "", [later.body], allow, killed_after)
    if first:
        ldap_cases.assert_satisfied(node, first)
    else:
        assert ldap_cases.admitted(node) == set()
