"""gpud's command line in this process, on any simulated node."""

import io
import json
from contextlib import nullcontext, redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest import mock

from hypothesis import settings

from gpud.cli.invocation import Invocation
from gpud.cli.main import main
from gpud.config import document
from gpud.sim.units import MIG_MANAGER
from tests.support.node import Node
from tests.support.thrift import without_forks

# Each case runs whole commands.
FEWER = settings(max_examples=max(1, settings().max_examples // 5))


class Printed(NamedTuple):
    out: str
    err: str


def gpud(node, *words, status=0):
    node = node or Node()
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
    with (
        mock.patch.object(Invocation, "store", return_value=nullcontext(node.store)),
        without_forks(),
        redirect_stdout(out),
        redirect_stderr(err),
    ):
        returned = main(["--node", node.host.hostname(), *map(str, words)])
    printed = Printed(out.buffer.getvalue().decode(), err.getvalue())
    assert returned == status, "".join(printed)
    return printed


def tables(text, section):
    found = document.parse(text.encode(), "cluster.toml")[0].get(section, [])
    return found if isinstance(found, list) else [found]


def body(text):
    """As `Node.apply` takes it."""
    return text.replace("version = 1\n", "", 1)


def exported(node, folder, status=0):
    """Having checked that the export changed nothing, and that its file would change nothing.

    The one exception is that it disables NVIDIA's MIG manager.
    """
    node.forget_changes()
    printed = gpud(node, "export", status=status)
    (folder / "exported.toml").write_text(printed.out)
    plan = json.loads(gpud(node, "plan", "--json", "-c", folder / "exported.toml").out)
    steps = [(step["resource"], step["action"]) for step in plan["steps"]]
    handover = [(f"unit[{MIG_MANAGER}]", "disable-unit")] if tables(printed.out, "unit") else []
    assert (steps, plan["blocked"]) == (handover, [])
    assert node.machine.journal == []
    return printed
