"""show gres."""

from __future__ import annotations

from gpud.cli import exits, terminal
from gpud.cli.invocation import Invocation
from gpud.core.kind import Context, Desired
from gpud.core.ledger import Ledger
from gpud.host.errors import HostError
from gpud.kinds.slurm.inventory import read_inventory
from gpud.kinds.slurm.node import read_node
from gpud.kinds.slurm.spec import settings


def show(call: Invocation) -> int:
    """Prints what can be pasted: all else is a comment."""
    has_file = call.local.stat(call.config) is not None or "config" in call.args
    desired = call.cluster().desired(call.node) if has_file else Desired(call.node)
    context = Context(desired, Ledger(), frozenset(), "apply", "")
    node, error = None, None
    with call.store() as store:
        try:
            node = read_node(store.host, settings(context).node_name)
        except HostError as failure:
            error = failure
        found = read_inventory(store.host, node, context)
    lines = [found.file.line_for(device, found.naming) for device in found.devices]
    if call.json:
        configured = str(found.configured)
        controller = node and {"state": node.state, "reason": node.reason, "gres": configured}
        terminal.print_json(
            {
                **call.json_heading,
                "gres": str(found.wanted),
                "slurm_conf": found.line,
                "gres_conf": lines,
                "controller": controller,
                "agrees": found.agreed if node else None,
                "error": error and {"reason": error.reason, "fix": error.fix},
            }
        )
    else:
        if node:
            verdict = "The controller agrees" if found.agreed else found.disagreement
            verdict += f". The node is {node.state}" + f": {node.reason}" * bool(node.reason)
        else:
            verdict = error.with_fix if error else "Slurm runs no jobs here"
        terminal.print_lines(
            [
                f"# GRES of {call.heading}",
                f"# {verdict}.",
                "",
                "# slurm.conf, beside the node's other keys",
                found.line,
                "",
                "# gres.conf, unless it has AutoDetect=nvml",
                *lines,
            ]
        )
    return exits.FAILED if error else exits.DONE
