"""`gpud import mig-parted --all`."""

import json

import pytest
import yaml

from tests.adopt.shell import gpud, tables
from tests.adopt.test_import import SITE, described, entry, layouts, node_for, peer_examples
from tests.support.node import H200, Node

OFF, SMALL = entry(None, [0]), entry({"1g.5gb": 7}, [1])


@pytest.fixture
def convert(tmp_path):
    def convert(configs, *words, status=0):
        lines = [f"  {name}: [{', '.join(f'{{{e}}}' for e in each)}]\n" for name, each in configs]
        file = tmp_path / "config.yaml"
        file.write_text("version: v1\nmig-configs:\n" + "".join(lines))
        return gpud(None, "import", "mig-parted", file, "--all", *words, status=status)

    return convert


def assert_switches_as_described(file, node, folder):
    """Returns the layouts that it went through."""
    ours = folder / "cluster.toml"
    ours.write_text(gpud(None, "import", "mig-parted", file, "--all").out)
    gpud(node, "validate", "-c", ours)
    configs = yaml.safe_load(file.read_text())["mig-configs"]
    assert json.loads(gpud(node, "switch", "--json", "-c", ours).out)["layouts"] == sorted(configs)
    for name in configs:
        expected = described(configs[name], node)
        gpud(node, "switch", name, "--yes", "-c", ours)
        assert layouts(node) == expected, name
    return [*configs]


def test_a_switch_to_each_layout_gives_what_its_configuration_describes(tmp_path):
    assert len(assert_switches_as_described(SITE, Node(*[H200] * 8), tmp_path)) == 3


def test_mig_parteds_own_examples_become_layouts(tmp_path):
    for file in peer_examples():
        assert assert_switches_as_described(file, node_for(file.name), tmp_path)


def test_a_table_that_several_have_is_written_once(convert):
    configs = ("a", [OFF, SMALL]), ("b", [OFF, entry({}, [1])])
    printed = convert(configs, "--select", "b", "--nodes", "n[1-2]")
    assert tables(printed.out, "layouts") == [{"nodes": "n[1-2]", "default": "b"}]
    assert [(each["layout"], each["gpus"]) for each in tables(printed.out, "mig")] == [
        (["a", "b"], 0),
        ("a", 1),
        ("b", 1),
    ]
    assert not printed.err


def test_what_cannot_be_a_layout_is_left_out_with_a_comment(convert):
    configs = [
        ("faulty", ["devices: all"]),
        ("Whole GPUs", [OFF]),
        ("unfit", [SMALL]),
        ("OFF", [OFF]),
        ("'off'", [OFF]),
        ("twice", [OFF]),
        ("twice", [entry({})]),
        ("другой", [OFF]),
        ("elsewhere", [entry(None, only="0x20B010DE")]),
    ]
    printed = convert(configs, "--model", "H200")
    assert [each["layout"] for each in tables(printed.out, "mig")] == [["whole-gpus", "off"]]
    assert tables(printed.out, "layouts") == [{"default": "whole-gpus"}]
    for note in (
        "the default is the first configuration, Whole GPUs",
        "faulty: not imported: line 3: this entry needs `mig-enabled`",
        "Whole GPUs: as a layout it is called whole-gpus",
        "unfit: not imported: line 5 is left out: on H200-141GB, there is no profile",
        'OFF: not imported: it would get the same name as "off"',
        "twice: not imported: line 9: `twice` is also on line 8",
        "другой: not imported: its name will not do",
        "elsewhere: not imported: no entry is for such GPUs",
    ):
        assert f"# Note: {note}" in printed.out
        assert note in printed.err


def test_a_default_that_is_not_there_is_an_error(convert):
    configs = ("whole", [OFF]), ("unfit", [SMALL])
    assert 'did you mean "whole"' in convert(configs, "--select", "whle", status=2).err
    printed = convert(configs, "--select", "unfit", "--model", "H200", status=2)
    assert ("there is no profile 1g.5gb" in printed.err, printed.out) == (True, "")
    assert "nothing of it can be" in convert(configs[1:], "--model", "H200", status=2).err


def test_into_guesses_no_default_and_later_adds_only_what_is_new(convert, tmp_path):
    file = tmp_path / "cluster.toml"
    configs = [("a", [OFF, SMALL]), ("b", [OFF])]
    words = "--into", file, "--nodes"
    assert "--select, from a, b" in convert(configs, *words, "n1", status=2).err
    assert not file.exists()
    convert(configs, *words, "n1", "--select", "b")
    assert "Nothing to add" in convert(configs, *words, "n1").out
    convert(configs, *words, "n2", "--select", "b")
    convert([*configs, ("c", [OFF])], *words, "n[1-2]")
    text = file.read_text()
    assert tables(text, "layouts") == [{"nodes": "n[1-2]", "default": "b"}]
    assert [(each["nodes"], each["layout"]) for each in tables(text, "mig")] == [
        ("n[1-2]", ["a", "b"]),
        ("n[1-2]", "a"),
        ("n[1-2]", "c"),
    ]
    assert "in layout a" in convert([("a", [entry({})])], *words, "n1", status=2).err
    assert "default" in convert(configs, *words, "n1", "--select", "a", status=2).err
    assert file.read_text() == text
