"""Sources and templates through the command line."""

import pytest

from gpud.cli.main import main
from tests.config.support import copying


@pytest.fixture
def gpud(tmp_path, capsys):
    def run(body, *words):
        (tmp_path / "c.toml").write_text(f"version = 1\n{body}")
        status = main(["-c", str(tmp_path / "c.toml"), "--state-dir", str(tmp_path), *words])
        return status, " ".join("".join(capsys.readouterr()).split())

    return run


def test_validate_expands_for_the_node_that_is_asked_about(gpud, tmp_path):
    (tmp_path / "t").write_text("{{ rack }}")
    body = copying("t", "template = true") + '[[vars]]\nnodes = "n1"\nvalues.rack = 1'
    assert gpud(body, "validate", "--node", "n1")[0] == 0
    status, said = gpud(body, "validate", "--node", "n2")
    assert (status, "on n2, `rack` is not defined" in said) == (2, True)


@pytest.mark.parametrize(
    ("of_main", "of_source", "more", "warns"),
    [
        (0o644, 0o600, "", True),
        (0o644, 0o600, 'mode = "0644"', False),
        (0o644, 0o644, "", False),
        (0o600, 0o600, "", False),
    ],
)
def test_validate_warns_of_an_open_copy_of_a_closed_source(
    gpud, tmp_path, of_main, of_source, more, warns
):
    for name, mode in (("c.toml", of_main), ("key", of_source)):
        (tmp_path / name).touch()
        (tmp_path / name).chmod(mode)
    status, said = gpud(copying("key", more), "validate")
    assert (status, 'write mode = "0600"' in said) == (0, warns)


def test_the_simulated_node_keeps_a_source_that_is_not_utf8(gpud, tmp_path):
    (tmp_path / "f").write_bytes(bytes(range(256)))
    assert gpud(copying("f"), "--simulate", "a30", "apply", "--yes")[0] == 0
    assert gpud(copying("f"), "--simulate", "a30", "plan", "--check")[0] == 0


def test_install_refuses_a_source_that_the_daemon_would(gpud, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUD_LOCK", str(tmp_path / "lock"))
    monkeypatch.setattr("gpud.daemon.units.install", lambda *_, **__: pytest.fail("it went on"))
    # Where gpud itself is installed is not the question here.
    monkeypatch.setattr("gpud.cli.commands.install.require_private", lambda *_: None)
    (tmp_path / "f").touch()
    (tmp_path / "f").chmod(0o666)
    status, said = gpud(copying("f"), "install")
    assert (status, f"others can write {tmp_path}/f;" in said) == (2, True)
