"""--into adds to a file, and keeps what its owner wrote."""

import json

import pytest

from gpud.adopt.merging import EditedFile
from tests.adopt.shell import gpud, tables
from tests.adopt.test_import import SITE
from tests.support.node import H200, Node

OWN = """\
# Our cluster.
version = 1

[[mig]]   # the first rack
nodes   = "old[1-2]"  # since March
gpus    = "ALL"
enabled = "no"

[groups]
serve = "dgx[01-02]"

# Why this file is here
[[file]]
path = "/etc/motd"
nodes = "login1"
content = '''
[mig]
'''

[[mig]]
nodes = "old3"
gpus = 0
instances = []
# The end, without a line break"""


@pytest.fixture
def file(tmp_path):
    return tmp_path / "cluster.toml"


def imported(file, name, nodes, status=0):
    words = "import", "mig-parted", SITE, "--select", name, "--nodes", nodes, "--into", file
    return gpud(None, *words, status=status)


def serving(name):
    node = Node(H200, H200, nvswitches=4, name=name)
    node.set_layout("3g.71gb@4", 0)
    return node


@pytest.mark.parametrize(("start", "ending"), [("", "\n"), ("\ufeff", "\r\n")])
def test_every_byte_of_the_file_stays_and_a_second_run_adds_nothing(file, start, ending):
    before = (start + OWN.replace("\n", ending)).encode()
    file.write_bytes(before)
    file.chmod(0o640)
    assert imported(file, "serving", "@serve").out == f"Wrote {file}.\n"
    after = file.read_bytes()
    assert after.startswith(before)
    assert after.count(b"\n") == after.count(ending.encode())
    assert [table["nodes"] for table in tables(after.decode(), "mig")][2:] == ["@serve"] * 3
    assert file.stat().st_mode & 0o777 == 0o640
    assert imported(file, "serving", "dgx01").out.startswith("Nothing to add")
    assert file.read_bytes() == after


def test_a_table_that_says_the_same_gains_the_nodes(file):
    file.write_text(OWN)
    imported(file, "training", "old4,old1")
    assert file.read_text() == OWN.replace("old[1-2]", "old[1-2,4]")


def test_a_group_is_not_rewritten(file):
    file.write_text(OWN.replace("old[1-2]", "@serve"))
    imported(file, "training", "dgx[02-03]")
    named = [table["nodes"] for table in tables(file.read_text(), "mig")]
    assert named == ["@serve", "old3", "dgx03"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (OWN, "the new [[mig]] and the [[mig]] at FILE:4 both claim GPU 0, 1 on old1"),
        ("version = 1\n[[mig]\n", "FILE:2: not valid TOML"),
        ("version = 1\nmig = [{nodes = 'a', gpus = 0, instances = []}]\n", "FILE:2: `mig`: start"),
    ],
)
def test_what_cannot_be_merged_leaves_the_file_as_it_was(file, text, message):
    file.write_text(text)
    assert message in imported(file, "serving", "old1", status=2).err.replace(str(file), "FILE")
    assert file.read_text() == text


def test_an_edit_made_meanwhile_is_not_lost(file, monkeypatch):
    file.write_text(OWN)
    adding = EditedFile.with_parts
    monkeypatch.setattr(
        EditedFile, "with_parts", lambda *args: file.write_text("theirs") and adding(*args)
    )
    assert "has changed meanwhile" in imported(file, "serving", "new", status=1).err
    assert file.read_text() == "theirs"


def test_a_symlink_stays_one(file):
    file.write_text(OWN)
    link = file.with_name("link.toml")
    link.symlink_to(file)
    imported(link, "serving", "new")
    assert link.is_symlink()
    assert '"new"' in file.read_text()


def test_exports_of_several_nodes_make_one_file_that_each_is_in_sync_with(file):
    nodes = [serving(f"dgx0{number}") for number in (1, 2, 3)]
    nodes[2].set_layout("7g.141gb@0", 1)
    nodes[2].state.held += nodes[2].state.packages
    for node in nodes:
        gpud(node, "export", "--into", file)
    text = file.read_text()
    assert [(table["nodes"], table["gpus"]) for table in tables(text, "mig")] == [
        ("dgx[01-03]", 0),
        ("dgx[01-02]", 1),
        ("dgx03", 1),
    ]
    assert [table["nodes"] for table in tables(text, "fabricmanager")] == ["dgx[01-02]", "dgx03"]
    for node in nodes:
        gpud(node, "plan", "--check", "-c", file)
        assert not json.loads(gpud(node, "export", "--into", file, "--json").out)["changed"]


def test_what_the_file_declares_of_the_node_is_kept_and_the_rest_is_added(file):
    own = 'version = 1\n[mig]  # mine\ngpus = 0\ninstances = ["7g"]\n[fabricmanager]\n'
    file.write_text(own)
    printed = gpud(serving("dgx01"), "export", "--into", file)
    assert "the file says otherwise of mig[0], and is kept" in printed.err
    assert file.read_text().startswith(own.replace("[mig]", "[[mig]]"))
    assert [table["gpus"] for table in tables(file.read_text(), "mig")] == [0, 1]
    assert tables(file.read_text(), "fabricmanager") == [{}]


def test_nodes_must_take_in_the_exported_node(file):
    file.write_text(OWN)
    words = "export", "--into", file, "--nodes", "@serve"
    assert "leaves out dgx07" in gpud(serving("dgx07"), *words, status=2).err
    gpud(serving("dgx02"), *words)
    assert tables(file.read_text(), "fabricmanager")[0]["nodes"] == "@serve"
