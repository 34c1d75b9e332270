"""A tree of files on a simulated disk."""

import posixpath

import pytest

from gpud.config import cluster
from gpud.config.problems import ConfigError
from gpud.sim.host import SimHost
from gpud.sim.machine import Machine
from gpud.sim.state import NodeState

MAIN = "/etc/gpud/cluster.toml"


def disk(main, others=None, file=MAIN):
    host = SimHost(Machine(NodeState("none", [])), "dgx01")
    host.write(file, f"version = 1\n{main}".encode())
    for name, text in (others or {}).items():
        path = posixpath.normpath(posixpath.join(posixpath.dirname(file), name))
        host.write(path, text if isinstance(text, bytes) else text.encode())
    return host


def load(main, others=None, file=MAIN):
    return cluster.load(disk(main, others, file), file)


def errors(main, others=None):
    with pytest.raises(ConfigError) as caught:
        load(main, others)
    return [str(each).replace("/etc/gpud/", "") for each in caught.value.problems]


def module(name):
    return f'[[kernel_module]]\nname = "{name}"\n'


def copying(source, more=""):
    return f'[[file]]\npath = "/etc/motd"\nsource = "{source}"\n{more}\n'
