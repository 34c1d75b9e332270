"""Commands, options and their help."""

from __future__ import annotations

import argparse
import textwrap
from collections.abc import Sequence
from typing import Any, NoReturn

from gpud import __version__
from gpud.cli.exits import UsageError
from gpud.core.steps import CONSENTS
from gpud.sim.boards import BOARDS

_EXIT_STATUS = """\
exit status:
  0  done
  1  a step or a probe failed
  2  bad usage or a bad file; nothing was changed
  3  not in sync: `plan --check` found work, something is blocked after `apply`,
     or the plan that was approved has gone stale"""

_FIRST_STEPS = """\
first steps:
  gpud demo                   a guided run on a simulated DGX
  gpud show gpus              this node's GPUs and their MIG layout
  gpud plan -c cluster.toml   what would change, and why"""

_CONSENTS = "consents:\n" + "\n".join(
    textwrap.fill(what, 78, initial_indent=f"  {name:<12}", subsequent_indent=" " * 14)
    for name, what in CONSENTS.items()
)
_PLAN_EPILOG = f"{_CONSENTS}\n\n{_EXIT_STATUS}"

_CURES = {
    "--config": "name one file, and list others in its `include`",
    "--gpus": "give it once, with a list like 0,1",
}

_FILE = {"bash": "_shtab_compgen_files", "zsh": "_files"}
_FOLDER = {"bash": "_shtab_compgen_dirs", "zsh": "_files -/"}


# A command's parser fills a namespace of its own, which then overwrites its parent's. So each
# parser lists what it was given under a name of its own, which begins with this.
_GIVEN = "given to "


class _SingleValue(argparse.Action):
    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        value: Any,
        option_string: str | None = None,
    ) -> None:
        setattr(namespace, self.dest, value)
        if option_string:
            given = vars(namespace).setdefault(_GIVEN + parser.prog, [])
            given.append((self.option_strings[-1], value))


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # An abbreviation that works today would break when an option is added.
        super().__init__(
            allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **settings
        )
        self.register("action", None, _SingleValue)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see `{self.prog} --help`")


class _Commands:
    def __init__(self, parent: _Parser, shared: _Parser, group: str = "") -> None:
        self._shared = shared
        self._group = group
        self._subparsers = parent.add_subparsers(
            title="commands", metavar="COMMAND", required=bool(group)
        )

    def add(self, name: str, summary: str, epilog: str | None = None) -> _Parser:
        """`main.py` finds the command's function by its words, such as "show gpus"."""
        description = f"{summary[0].upper()}{summary[1:]}."
        parser: _Parser = self._subparsers.add_parser(
            name, help=summary, description=description, epilog=epilog, parents=[self._shared]
        )
        parser.set_defaults(command=f"{self._group} {name}".strip())
        return parser

    def group(self, name: str, summary: str) -> _Commands:
        return _Commands(self.add(name, summary), self._shared, name)


def parse(parser: argparse.ArgumentParser, words: Sequence[str]) -> argparse.Namespace:
    """Refuses two values for one option: argparse would drop the first without a word.

    One after the command's name may overrule one before it, which a wrapper or an alias gave.
    """
    args = parser.parse_args(words)
    args.overruled_configs = []
    for name in [name for name in vars(args) if name.startswith(_GIVEN)]:
        first: dict[str, object] = {}
        for option, value in vars(args).pop(name):
            if first.setdefault(option, value) != value:
                cure = _CURES.get(option, "give it once")
                raise UsageError(f'{option} is both "{first[option]}" and "{value}"; {cure}')
        if "--config" in first and first["--config"] != args.config:
            args.overruled_configs.append(first["--config"])
    return args


def build_parser() -> argparse.ArgumentParser:
    shared = _shared_options()
    parser = _Parser(
        prog="gpud",
        description="Keeps NVIDIA DGX nodes in the state that one cluster.toml describes.",
        epilog=f"{_FIRST_STEPS}\n\n{_EXIT_STATUS}",
        parents=[shared],
    )
    parser.add_argument("--version", action="version", version=f"gpud {__version__}")
    commands = _Commands(parser, shared)
    _add_reconciling(commands)
    _add_looking(commands)
    _add_service(commands)
    _add_cloud_init(commands)
    _add_adopting(commands)
    _add_fleet(commands)
    _add_simulating(commands)
    commands.add("schema", "print cluster.toml's JSON Schema, for editors")
    completion = commands.add(
        "completion",
        "print a shell completion script",
        "example:\n  gpud completion bash > /etc/bash_completion.d/gpud",
    )
    completion.add_argument("shell", choices=("bash", "zsh", "tcsh"))
    return parser


def _shared_options() -> _Parser:
    # Suppressed defaults let an option stand before or after the command's name.
    shared = _Parser(add_help=False, argument_default=argparse.SUPPRESS)
    add = shared.add_argument_group("options of every command").add_argument
    config = add(
        "-c", "--config", metavar="FILE", help="default: $GPUD_CONFIG, or /etc/gpud/cluster.toml"
    )
    state = add(
        "--state-dir",
        metavar="DIR",
        help="default: $GPUD_STATE_DIR, or /var/lib/gpud-reconcile (without root, "
        "~/.local/state/gpud-reconcile)",
    )
    add("--node", metavar="NAME", help="this node's name in the file; default: its short host name")
    add("--json", action="store_true", help="print the result as JSON")
    add(
        "--simulate",
        metavar="MODEL",
        type=str.lower,
        choices=BOARDS,
        help=f"act on a simulated node that keeps its state: {', '.join(BOARDS)}",
    )
    vars(config)["complete"], vars(state)["complete"] = _FILE, _FOLDER
    return shared


def _add_reconciling(commands: _Commands) -> None:
    commands.add("validate", "check the file for every node it names, touching no hardware")
    plan = commands.add("plan", "show the steps and their reasons; change nothing", _PLAN_EPILOG)
    plan.add_argument("--check", action="store_true", help="exit with 3 unless the node is in sync")
    apply = commands.add("apply", "show the plan, ask, apply it and verify", _PLAN_EPILOG)
    _add_yes(apply)
    _add_saved_plans(plan, apply)
    rollback = commands.add("rollback", "go back to an earlier revision of the file", _PLAN_EPILOG)
    _add_rollback(rollback)
    for parser in (apply, rollback):
        _add_reason(parser)
        parser.add_argument(
            "--no-wait", action="store_true", help="do not stay for the end of a drain or a build"
        )
        parser.add_argument(
            "--approved",
            metavar="LIST",
            help="change nothing unless the plan's `approval` is listed; see `gpud fleet`",
        )
    for parser in (plan, apply):
        _add_choices(parser)
        _add_stdin(parser)
    restore = commands.add("restore", "bring back the MIG layout last applied, as at boot")
    restore.add_argument(
        "--deadline", metavar="T", default="8m", help="start no step after this long (default: 8m)"
    )


def _add_saved_plans(plan: _Parser, apply: _Parser) -> None:
    out = plan.add_argument("--out", metavar="FILE", help="save the plan, with its consents")
    saved = apply.add_argument(
        "--plan", metavar="FILE", help="apply exactly this saved plan, without asking"
    )
    vars(out)["complete"] = vars(saved)["complete"] = _FILE


def _add_rollback(parser: _Parser) -> None:
    parser.add_argument("revision", metavar="REV", nargs="?", help="default: the previous one")
    _add_yes(parser)
    parser.add_argument("--dry-run", action="store_true", help="show the plan; change nothing")
    _add_allow(parser)


def _add_reason(parser: _Parser) -> None:
    parser.add_argument("--reason", metavar="R", default="", help="why; shown by `gpud history`")


def _add_allow(parser: _Parser) -> None:
    text = "give a consent, see below; repeatable"
    parser.add_argument("--allow", metavar="CONSENT", action="append", default=[], help=text)


def _add_choices(parser: _Parser) -> None:
    for option, metavar, text in (
        ("--only", "SEL", "only this kind or resource, like mig or 'mig[0]'"),
        ("--skip", "SEL", "leave this kind or resource out"),
    ):
        parser.add_argument(
            option, metavar=metavar, action="append", default=[], help=f"{text}; repeatable"
        )
    _add_allow(parser)


def _add_yes(parser: _Parser) -> None:
    parser.add_argument(
        "-y", "--yes", action="store_true", help="do not ask; required without a terminal"
    )


def _add_stdin(parser: _Parser) -> None:
    parser.add_argument(
        "--stdin",
        metavar="REVISION",
        help="take the file from standard input, as `gpud fleet` sends it; `apply` installs it",
    )


def _add_fleet(commands: _Commands) -> None:
    fleet = commands.group("fleet", "the same on many nodes, over SSH")
    status = fleet.add("status", "GPUs, MIG, Slurm, drift, and the versions of drivers and kernel")
    plan = fleet.add("plan", "show each node's plan for this file", _PLAN_EPILOG)
    apply = fleet.add("apply", "install and apply this file: one node, then batches", _PLAN_EPILOG)
    doctor = fleet.add("doctor", "diagnose each node")
    rollback = fleet.add("rollback", "go back a revision: one node, then batches", _PLAN_EPILOG)
    history = fleet.add("history", "who changed what on each node, when and why")
    pause = fleet.add("pause", "hold each node's daemon")
    resume = fleet.add("resume", "end each node's pause")
    install = fleet.add("install", "put gpud and its service on nodes, or upgrade it", _PLAN_EPILOG)
    for parser in (status, plan, apply, doctor, rollback, history, pause, resume, install):
        _add_reach(parser)
    _add_fleet_install(install)
    _add_saved_plans(plan, apply)
    _add_rollback(rollback)
    _add_history(history)
    _add_pause(pause)
    for parser in (plan, apply):
        _add_choices(parser)
    plan.add_argument("--check", action="store_true", help="exit with 3 unless all are in sync")
    _add_yes(apply)
    for parser in (apply, rollback, install):
        _add_reason(parser)
        parser.add_argument(
            "--batch",
            metavar="N",
            type=int,
            default=8,
            help="nodes at a time, after the first (default: 8)",
        )
        parser.add_argument(
            "--max-unavailable",
            metavar="N",
            type=int,
            help="drain or reboot no node if more than N would then be unavailable, counting "
            "those that are already (default: 1 if any node reboots, or else no limit)",
        )
        parser.add_argument(
            "--boot-timeout",
            metavar="T",
            default="45m",
            help="how long a node may take to come back from a reboot (default: 45m)",
        )


def _add_fleet_install(parser: _Parser) -> None:
    package = parser.add_argument(
        "package",
        metavar="PACKAGE",
        nargs="?",
        help="the .deb of `make deb`; --simulate needs none",
    )
    vars(package)["complete"] = _FILE
    _add_yes(parser)
    parser.add_argument("--dry-run", action="store_true", help="show the plan; change nothing")
    parser.add_argument("--downgrade", action="store_true", help="replace a newer gpud too")
    _add_allow(parser)
    # A new node gets the whole file.
    parser.set_defaults(only=[], skip=[])


def _add_reach(parser: _Parser) -> None:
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


def _add_looking(commands: _Commands) -> None:
    show = commands.group("show", "show the node as it is")
    gpus = show.add("gpus", "each GPU's slots, devices, users and `docker --gpus` strings")
    gpus.add_argument(
        "--gpus", default="all", help="only these: indexes, ranges, UUIDs or PCI addresses"
    )
    show.add("storage", "iSCSI LUNs, network mounts and the cache")
    show.add("envs", "each conda env's state and builds, and how to activate it")
    show.add("gres", "the lines for Slurm's slurm.conf and gres.conf")
    show.add("node", "GPUs, MIG, Slurm, revision, drift and versions")
    doctor = commands.add(
        "doctor",
        "find what is wrong with this node, and how to cure it; change nothing",
        "exit status:\n  0  no fault\n  1  no fault, but a check could not look\n  3  a fault",
    )
    _add_stdin(doctor)
    driver = commands.add(
        "driver",
        "what is loaded, what the next boot would load, and how a change stands",
        "exit status:\n  0  all is well\n  3  a change is under way or has failed, or no driver "
        "would boot",
    )
    driver.add_argument(
        "--clear", action="store_true", help="forget a failed change, so that it can be tried again"
    )
    _add_history(commands.add("history", "who changed what, when and why"))
    diff = commands.add("diff", "compare two revisions of the file, as they bear on this node")
    diff.add_argument("old", metavar="REV", nargs="?", help="default: the one in force")
    diff.add_argument("new", metavar="REV", nargs="?", help="default: the file on disk")


def _add_history(history: _Parser) -> None:
    history.add_argument("--since", metavar="T", help='like 2h, 2026-03-01 or "2026-03-01 14:00"')
    history.add_argument("--steps", action="store_true", help="list each step")
    history.add_argument(
        "--only", metavar="SEL", action="append", default=[], help="only this kind or resource"
    )
    history.add_argument(
        "-n",
        "--last",
        type=int,
        default=50,
        metavar="N",
        help="only the last N; 0 for all (default: 50)",
    )


def _add_service(commands: _Commands) -> None:
    install = commands.add("install", "install and start gpud's two systemd units")
    ways = install.add_mutually_exclusive_group()
    for option, text in (
        ("--no-start", "enable them, but start nothing now"),
        ("--before-apply", "the same with no file yet; one that is there waits for `gpud apply`"),
        ("--after-apply", "start the daemon only if an apply has brought a file into force"),
        ("--refresh", "after an upgrade: only bring the units up to date, with their options"),
    ):
        ways.add_argument(option, action="store_true", help=text)
    uninstall = commands.add("uninstall", "remove the units; the node stays as it is")
    for parser in (install, uninstall):
        parser.add_argument(
            "--allow",
            choices=["containers"],
            action="append",
            default=[],
            help="reload systemd even if that could take the GPUs from running containers",
        )
    commands.add("status", "the daemon, and the last pass")
    _add_pause(commands.add("pause", "hold the daemon, also across reboots"))
    commands.add("resume", "end a pause")
    commands.add("daemon", "keep the node in sync; what gpud-reconcile.service runs")


def _add_cloud_init(commands: _Commands) -> None:
    parser = commands.add(
        "cloud-init", "print user-data that brings a new node to the file's state", _CONSENTS
    )
    add = parser.add_argument
    add("--package", metavar="URL", help="gpud's .deb; default: the node's image has it")
    add("--sha256", metavar="SUM", help="the package's checksum, as `make deb` printed it")
    text = "this FILE:LINE holds no secret, though it looks so; repeatable"
    add("--not-secret", metavar="PLACE", action="append", default=[], help=text)
    _add_allow(parser)


def _add_pause(pause: _Parser) -> None:
    pause.add_argument(
        "--for", dest="duration", metavar="T", help="like 30m or 2h; default: until `gpud resume`"
    )
    pause.add_argument("--reason", metavar="R", default="", help="shown by `gpud status`")


def _add_adopting(commands: _Commands) -> None:
    export = commands.add("export", "print a cluster.toml of this node as it is")
    importers = commands.group("import", "print a cluster.toml from another tool's file")
    parted = importers.add("mig-parted", "convert a configuration of nvidia-mig-parted")
    file = parted.add_argument("file", metavar="FILE", help="its YAML file; - for standard input")
    vars(file)["complete"] = _FILE
    parted.add_argument("--select", metavar="NAME", help="the configuration, if it has several")
    parted.add_argument("--model", help="only for these GPUs, like H200 or 0x233510DE")
    parted.add_argument(
        "--gpu-count", metavar="N", type=int, help="GPUs in a node, where that matters (default: 8)"
    )
    for parser, default in ((export, "this node"), (parted, "all")):
        parser.add_argument("--nodes", help=f"a hostlist, a group, or all (default: {default})")
        into = parser.add_argument("--into", metavar="FILE", help="add to this file instead")
        vars(into)["complete"] = _FILE


def _add_simulating(commands: _Commands) -> None:
    commands.add("demo", "a guided run on a simulated DGX; needs no root and no GPU")
    sim = commands.group("sim", "make things happen to the node of --simulate")
    job = sim.add("start-job", "start a process on a GPU or on one of its instances")
    job.add_argument("gpu", type=int, help="the GPU's index")
    job.add_argument("slot", type=int, nargs="?", help="with MIG on: any slot of the instance")
    sim.add("end-jobs", "end every process on the GPUs")
    sim.add("reboot", "reboot it, which wipes its MIG instances")
    spoil = sim.add("spoil-driver", "make a change to one version of the driver go wrong")
    spoil.add_argument("version", help="such as 580.95.05")
    spoil.add_argument(
        "how",
        choices=("build", "gpus", "none"),
        help="its module does not compile; it finds no GPU; or it works again",
    )
    sim.add("reset", "discard it; the next command starts from a new node")
