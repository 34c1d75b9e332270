"""[[conda]] on a real NFS export that squashes root, and for a user without root."""

import pytest

from tests.conda.artefacts import Channel
from tests.conda.support import entry
from tests.storage.scenarios import SERVER

from .node import actions
from .storage import storage, storage_servers  # noqa: F401

CHANNEL = "/opt/lab/channel"
PREFIX = "/mnt/envs/private/torch"
EXPORT = "exportfs -o rw,root_squash,no_subtree_check,insecure '*:/srv/envs'"
MOUNT = f'[[mount]]\npath = "/mnt/envs"\nsource = "{SERVER}:/srv/envs"\ntype = "nfs"\n'
KEYS = {"python": "3.11", "channels": CHANNEL, "packages": "tool", "verify": "import tool"}
AS_MLOPS = "runuser -u mlops --"


@pytest.fixture
def mlops(guest, tmp_path):
    """An account, and a channel for it."""
    channel = Channel(tmp_path, python="3.11")
    channel.add_python("/usr/bin/python3")
    channel.add_project("tool", "1.0")
    for path in tmp_path.glob("[ln]*/*"):
        guest.write(f"{CHANNEL}/{path.relative_to(tmp_path)}", path.read_bytes())
    guest.run("useradd --create-home mlops")
    yield
    guest.run(f"exportfs -u '*:/srv/envs'; userdel -rf mlops; rm -rf /srv/envs {CHANNEL}")


@pytest.mark.usefixtures("mlops", "storage")
def test_its_owner_builds_it_on_a_root_squashed_export_once_that_is_mounted(guest, node):
    guest.run("mkdir -p /srv/envs; install -d -m 700 -o mlops /srv/envs/private")
    node.configure(entry(PREFIX, owner="mlops", builder="dgx-lab", **KEYS) + MOUNT)
    refused = node.apply(status=1)
    assert {each["resource"] for each in refused["blocked"]} == {
        "mount[/mnt/envs]",
        f"conda[{PREFIX}]",
    }
    assert guest.run("find /mnt/envs -mindepth 1", check=False).stdout == ""

    guest.run(EXPORT)
    result = node.apply()
    assert [step["resource"] for step in result["steps"]][-3] == "mount[/mnt/envs]"
    assert actions(result)[-2:] == ["build-env", "switch-env"]
    assert "Permission denied" in guest.run("ls /mnt/envs/private", check=False).stderr
    assert guest.run("find /srv/envs/private ! -user mlops").stdout == ""
    job = f"source {PREFIX}/activate.sh; python -c 'import tool; print(tool.__version__)'"
    assert guest.run(f'{AS_MLOPS} bash -c "{job}"').stdout == "1.0\n"
    assert node.gpud("plan --check")["steps"] == []

    node.configure(entry(PREFIX, owner="mlops", builder="dgx-lab", state="absent") + MOUNT)
    node.apply()
    assert guest.run("ls -A /srv/envs/private").stdout == ""


@pytest.mark.usefixtures("mlops")
def test_a_user_without_root_builds_one_at_home(guest):
    prefix = "/home/mlops/envs/torch"
    guest.write("/home/mlops/envs.toml", f"version = 1\n{entry(prefix, **KEYS)}")
    guest.run(f"cd /; {AS_MLOPS} /opt/gpud/bin/gpud -c /home/mlops/envs.toml apply -y", timeout=400)
    assert guest.run(f"{AS_MLOPS} {prefix}/bin/python -c 'import tool; print(1)'").stdout == "1\n"
