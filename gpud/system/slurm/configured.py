"""The `Gres=` that the controller goes by.

`scontrol show node` reorders the types, and can keep showing old ones after the controller has
restarted with a new slurm.conf. So where this node's slurm.conf is provably the controller's, the
file decides.
"""

from __future__ import annotations

import re

from gpud.host.base import Host
from gpud.system.slurm.conf_lines import read_lines
from gpud.system.slurm.node import SlurmNode, plain_gres


def configured_text(host: Host, node: SlurmNode) -> str:
    conf = node.installation.conf
    in_file = _gres_in(host, conf, node.name) if conf else None
    if in_file is None or in_file == node.gres:
        return node.gres
    config = node.installation.run(host, "scontrol", "show", "config").stdout
    if re.search(r"(?m)^HASH_VAL\s*= Match", config):
        return in_file
    same_types = sorted(in_file.split(",")) == sorted(node.gres.split(","))
    return in_file if same_types else node.gres


def _gres_in(host: Host, path: str, name: str) -> str | None:
    default = ""
    for line in read_lines(host, path):
        if line.keys.get("nodename", "").upper() == "DEFAULT":
            default = line.keys.get("gres", default)
        elif name in line.nodes:
            return plain_gres(line.keys.get("gres", default))
    return None
