"""`--into` a file that includes others."""

import pytest

from gpud.config import cluster
from gpud.host.local import LocalHost
from tests.adopt.shell import gpud, tables
from tests.support.node import H200, Node

MAIN = 'version = 1\ninclude = "conf.d/*.toml"\n'
INCLUDED = """[groups]
train = "dgx[01-02]"

[[mig]]
nodes = "@train"
gpus = 0
enabled = false
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "conf.d").mkdir()
    (tmp_path / "conf.d/a.toml").write_text(INCLUDED)
    (tmp_path / "c.toml").write_text(MAIN)
    yield tmp_path / "c.toml"
    assert (tmp_path / "conf.d/a.toml").read_text() == INCLUDED


def import_into(file, layout, status=0):
    theirs = file.with_name("config.yaml")
    theirs.write_text(f"version: v1\nmig-configs:\n  x:\n  - {{devices: [0], {layout}}}\n")
    words = "import", "mig-parted", theirs, "--select", "x", "--nodes", "@train", "--into", file
    return gpud(None, *words, status=status)


def test_export_adds_to_the_main_file_what_no_file_says(file):
    node = Node(H200, H200)
    gpud(node, "export", "--into", file, "--nodes", "@train")
    assert file.read_text().startswith(MAIN)
    assert [(t["nodes"], t["gpus"]) for t in tables(file.read_text(), "mig")] == [("@train", 1)]
    assert "Nothing to add" in gpud(node, "export", "--into", file, "--nodes", "@train").out


def test_import_repeats_nothing_that_an_included_file_says(file):
    assert "Nothing to add" in import_into(file, "mig-enabled: false").out
    assert file.read_text() == MAIN


def test_a_conflict_names_the_included_entry(file):
    said = import_into(file, "mig-enabled: true, mig-devices: {}", status=2).err
    assert "a.toml:4: this [[mig]] and the new [[mig]] both claim" in " ".join(said.split())
    assert file.read_text() == MAIN


@pytest.mark.parametrize("name", ["a.toml", "new.toml"])
def test_an_included_file_is_not_edited_as_if_it_stood_alone(file, name):
    said = gpud(None, "export", "-c", file, "--into", file.parent / "conf.d" / name, status=2).err
    assert "name the main file" in " ".join(said.split())
    assert not (file.parent / "conf.d/new.toml").exists()


def test_a_kept_bundle_is_not_overwritten(file):
    source = cluster.read_source(LocalHost(5.0), str(file))
    file.write_bytes(source)
    assert "is a bundle of files" in gpud(None, "export", "--into", file, status=2).err
    assert file.read_bytes() == source
