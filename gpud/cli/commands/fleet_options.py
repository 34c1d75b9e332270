"""The options of the fleet commands."""

from __future__ import annotations

from argparse import ArgumentParser

_BATCH = 8


def add_reach(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("which nodes, and how to reach them").add_argument
    for flags, text in (
        (("-w", "--nodes"), "a hostlist or @group; default: every node that the file names"),
        (("-x", "--exclude"), "leave these out"),
    ):
        add(*flags, metavar="NODES", action="append", default=[], help=f"{text}; repeatable")
    add("--timeout", metavar="T", help="for each node; default: 5m, and none while it applies")
    add("--no-sudo", action="store_true", help="run gpud as the user who logs in")
    add(
        "--program",
        metavar="PATH",
        help="gpud on the nodes; default: $GPUD_FLEET_PROGRAM, /opt/gpud/bin/gpud, or on PATH",
    )
    add(
        "--remote-config",
        metavar="FILE",
        help="the file's place on the nodes; default: /etc/gpud/cluster.toml",
    )


def add_rollout(plan: ArgumentParser, apply: ArgumentParser) -> None:
    plan.add_argument("--check", action="store_true", help="exit with 3 unless all are in sync")
    apply.add_argument(
        "-y", "--yes", action="store_true", help="do not ask; required without a terminal"
    )
    apply.add_argument(
        "--batch",
        metavar="N",
        type=int,
        default=_BATCH,
        help=f"nodes at a time, after the first (default: {_BATCH})",
    )
