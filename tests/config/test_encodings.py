"""Every file that people write opens as their editor or shell has saved it."""

import pytest

from gpud.adopt import yaml_nodes
from gpud.config import cluster
from gpud.config.problems import ConfigError
from gpud.host.base import as_text
from gpud.sim.ldap import CONF
from tests.conda.support import entry, versions
from tests.properties import ldap_cases
from tests.storage import scenarios
from tests.storage.world import StorageNode
from tests.support.node import Node, only_blocker

SAVED = {
    "utf-8": lambda text: text.encode(),
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "utf-16-le": lambda text: f"\ufeff{text}".encode("utf-16-le"),
    "utf-16-be": lambda text: f"\ufeff{text}".encode("utf-16-be"),
}
each_encoding = pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)


@each_encoding
def test_cluster_toml(save):
    source = save('version = 1\n[[file]]\npath = "/etc/motd"\ncontent = "Grüße"\n')
    assert [each.content for each in cluster.parse(source, "c.toml").entries_for("n")] == ["Grüße"]


def test_a_byte_that_is_not_utf8_is_found_on_its_line_after_a_mark():
    with pytest.raises(ConfigError, match=r"c\.toml:3: this is not UTF-8"):
        cluster.parse(b"\xef\xbb\xbfversion = 1\n\n\xe9", "c.toml")


@each_encoding
def test_a_pasted_file_of_mig_parted(save):
    [document] = yaml_nodes.load(save("```yaml\nname:\u00a0café\n```\n"))
    assert [(key.value, value.value) for key, value in document.node.value] == [("name", "café")]


@pytest.mark.parametrize("save", [*SAVED.values(), lambda text: text.encode("cp1252")])
def test_environment_yml(save):
    node = Node()
    text = "# café\ndependencies:\n- python=3.10\n- six\n"
    node.machine.put_file("/etc/gpud/environment.yml", as_text(save(text)))
    node.converge(entry(environment="/etc/gpud/environment.yml"))
    assert "six" in versions(node)


@each_encoding
def test_the_bind_password(save):
    node = ldap_cases.equip(Node())
    node.machine.put_file(
        ldap_cases.SECRET_FILE, as_text(save(f"{ldap_cases.SECRET}\r\n\r\n")), 0o600
    )
    node.converge(ldap_cases.Wanted().body)
    assert f"authtok = {ldap_cases.SECRET}\n" in node.machine.text(CONF)


def test_a_password_in_an_unknown_encoding_is_not_guessed():
    node = ldap_cases.equip(Node())
    node.machine.put_file(ldap_cases.SECRET_FILE, as_text(b"caf\xe9"), 0o600)
    assert only_blocker(node.plan(ldap_cases.Wanted().body)).fix == "save it as UTF-8"


@each_encoding
def test_a_chap_secret(save):
    node = StorageNode()
    node.machine.put_file(scenarios.SECRET_FILE, as_text(save(f"{scenarios.SECRET}\r\n")), 0o600)
    node.converge(scenarios.whole_node())
    record = f"/etc/iscsi/nodes/{scenarios.TCP_TARGET}/{scenarios.SERVER},3260"
    assert f"password = {scenarios.SECRET}\n" in node.machine.text(record)
