"""The `Gres=` that the controller goes by.

`scontrol show node` can keep showing the old one after the controller has restarted with a new
slurm.conf. So where this node's slurm.conf is provably the controller's, the file decides.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from functools import partial

from gpud.host.base import Host
from gpud.kinds.slurm.gres import Gres
from gpud.kinds.slurm.gres_file import GresFile, Line
from gpud.kinds.slurm.node import DEADLINE, SlurmNode, config_folder

_MOST_INCLUDES = 4


def read_configured(host: Host, node: SlurmNode) -> Gres:
    return Gres.parse(configured_text(host, node))


def configured_text(host: Host, node: SlurmNode) -> str:
    shown, folder = node.gres, config_folder(host)
    if folder is None:
        return shown
    path = f"{folder}/slurm.conf"
    in_file = host.isolated(path, DEADLINE, partial(_gres_in, host, path, node.name))
    if in_file is None or Gres.parse(in_file) == Gres.parse(shown):
        return shown
    config = host.run(["scontrol", "show", "config"], DEADLINE).stdout
    return in_file if re.search(r"(?m)^HASH_VAL\s*= Match", config) else shown


def _gres_in(host: Host, path: str, name: str) -> str | None:
    default = ""
    for line in _lines(host, path, 0):
        if line.keys.get("nodename", "").upper() == "DEFAULT":
            default = line.keys.get("gres", default)
        elif name in line.nodes:
            return line.keys.get("gres", default)
    return None


def _lines(host: Host, path: str, depth: int) -> Iterator[Line]:
    for line in GresFile.parse(path, "", host.read_text(path) or "").lines:
        included = re.match(r"(?i)\s*include\s+(\S+)", line.text)
        if included and depth < _MOST_INCLUDES:
            yield from _lines(host, posixpath.join(posixpath.dirname(path), included[1]), depth + 1)
        else:
            yield line
