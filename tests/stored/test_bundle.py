"""A revision of several files, as the state folder keeps it and `fleet` sends it."""

from pathlib import Path

import pytest

from gpud.config import bundle, cluster, document
from gpud.config.problems import ConfigError

SOURCE = (Path(__file__).parent / "bundle-1/revision").read_bytes()


def test_format_1_opens_whole_and_its_files_give_the_same_revision():
    loaded = cluster.parse(SOURCE, "/etc/gpud/cluster.toml")
    [motd] = loaded.entries_for("dgx01")
    assert (loaded.revision, motd.content) == ("8fe652e18d4e", "dgx01 in r1\r\ncaf\udce9\r\n")
    assert bundle.pack(bundle.unpack(SOURCE)) == SOURCE


def test_a_release_that_knows_only_toml_refuses_it():
    with pytest.raises(ConfigError, match=":1: "):
        document.parse(SOURCE.replace(b"\xe9", b"e"), "cluster.toml")


def test_a_later_format_is_refused():
    with pytest.raises(ConfigError, match="newer gpud; upgrade gpud"):
        cluster.parse(SOURCE.replace(b"bundle 1", b"bundle 2"), "cluster.toml")
