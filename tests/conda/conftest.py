import shutil
import tempfile
from pathlib import Path

import pytest

from tests.conda.support import Scratch
from tests.storage.world import StorageNode
from tests.support.node import Node


@pytest.fixture
def node():
    return Node()


@pytest.fixture
def shared():
    """A node with NFS on /data."""
    node = StorageNode()
    node.machine.put_file("/data", None)
    node.mount_by_hand("nas:/data", "/data")
    return node


@pytest.fixture
def scratch():
    """Not under tmp_path, which other accounts cannot enter."""
    folder = Path(tempfile.mkdtemp(prefix="gpud-envs-")).resolve()
    folder.chmod(0o755)
    yield Scratch(folder)
    shutil.rmtree(folder)
