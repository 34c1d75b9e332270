"""`gpud show envs`, and what `gpud doctor` finds."""

import json

import pytest

from gpud.cli.main import main
from gpud.core.context import Context
from gpud.kinds.data.conda import checks
from tests.conda.support import PREFIX, entry, pip_install
from tests.support.node import parse


@pytest.fixture
def run(tmp_path, capsys):
    def run(body, *words, status=0):
        (tmp_path / "c.toml").write_text(f"version = 1\n{body}")
        shared = ["-c", f"{tmp_path}/c.toml", "--state-dir", str(tmp_path), "--node", "dgx01"]
        assert main([*words, *shared, "--simulate", "dgx-a100"]) == status
        return capsys.readouterr().out

    return run


def test_show_envs_tells_the_state_the_generations_and_how_to_activate(run):
    def shown(body):
        [env] = json.loads(run(body, "show", "envs", "--json"))["envs"]
        return env

    body = entry(python="3.10", modules=["cuda/12.4"], verify="import pip", owner="mlops")
    missing = shown(body)
    assert (missing["state"], missing["reason"]) == ("not in sync", "it is missing")
    run(body.replace("3.10", "3.11"), "apply", "--yes")
    run(body, "apply", "--yes")
    env = shown(body)
    assert env.keys() == missing.keys()
    assert (env["state"], env["python"], env["bytes"]) == ("in sync", "3.10", 15 << 20)
    assert [each["role"] for each in env["generations"]] == ["current", "previous"]
    text = run(body, "show", "envs")
    assert f"{PREFIX}  in sync  Python 3.10, 15.0 MiB, owner mlops" in text
    assert f"in a job   module load cuda/12.4\n             source {PREFIX}/activate.sh" in text

    failing = body.replace("import pip", "import torch")
    run(failing, "apply", "--yes", status=1)
    assert shown(failing)["state"] == "failed"
    assert "on this node, failed: ModuleNotFoundError" in run(failing, "show", "envs")
    assert shown("")["state"] == "orphan"


def test_doctor_finds_damage_a_failed_verification_and_shadowing(node):
    def codes(body):
        context = Context(
            parse(body).desired("dgx01"), node.store.load_ledger(), frozenset(), "apply", "boot"
        )
        return [fault.code for check in checks.CHECKS for fault in check(node.host, context)]

    body = entry(python="3.10", packages=["six"])
    node.converge(body)
    assert codes(body) == []
    node.apply(body + 'verify = "import torch"\n')
    pip_install(node, "six", "1.15.0")
    node.machine.put_file("/root/.local/lib/python3.10/site-packages/six-1.dist-info/METADATA", "")
    assert codes(body + 'verify = "import torch"\n') == [
        "env-damaged",
        "env-fails-verification",
        "env-shadowed",
    ]
    assert codes("") == []
