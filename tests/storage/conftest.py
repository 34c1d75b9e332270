import pytest

from .world import StorageNode


@pytest.fixture
def node():
    return StorageNode()
