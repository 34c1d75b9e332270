"""validate, schema and completion: the commands that look at no node."""

from __future__ import annotations

import json

from gpud.cli import exits, terminal
from gpud.cli.invocation import Invocation
from gpud.cli.parser import build_parser
from gpud.cli.terminal import plural


def validate(call: Invocation) -> int:
    from gpud.config.hostlists import fold

    cluster = call.cluster()
    warnings = [*map(str, (*cluster.warnings, *cluster.exposed_sources(call.local)))]
    asked = [call.node] if call.named_node else []
    for node in asked:
        # A template may fail for a node that the file does not name.
        cluster.entries_for(node)
    if idle := {node for node in (*cluster.nodes, *asked) if cluster.is_idle(node)}:
        warnings.append(f"nothing applies to {fold(idle)}")
    if call.json:
        counts = {"entries": cluster.entry_count, "nodes": len(cluster.nodes)}
        terminal.print_json({"file": cluster.file, **counts, "errors": [], "warnings": warnings})
    else:
        entries = plural(cluster.entry_count, "entry", "entries")
        verdict = f"{cluster.file} is valid: {entries}, {plural(len(cluster.nodes), 'node')} named."
        terminal.print_lines([*(f"warning: {warning}" for warning in warnings), verdict])
    return exits.DONE


def schema(call: Invocation) -> int:
    from gpud.config.schema import json_schema

    print(json.dumps(json_schema(), indent=2))
    return exits.DONE


def completion(call: Invocation) -> int:
    import shtab

    print(shtab.complete(build_parser(), shell=call.args.shell))
    return exits.DONE
