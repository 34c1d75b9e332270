"""Putting gpud's package on nodes over SSH, where there may be no gpud to ask."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import replace

from gpud.fleet import shell
from gpud.fleet.answers import Answer, Answers, Trouble
from gpud.fleet.package import Package, node_script

# ClusterShell copies all that it has yet to send after each write, so one long input is slow.
_PIECE = 8 << 20
# The node waits up to ten minutes for dpkg's lock.
_SECONDS = 900.0


class Installer:
    def __init__(self, sudo: bool, timeout: float | None) -> None:
        self._nodes = shell.OverSsh((), sudo, lambda node, event: None)
        self._timeout = timeout

    def survey(self, names: Sequence[str]) -> Answers:
        return self._script(names, "survey", seconds=300.0)

    def install(self, surveys: Answers, package: Package) -> Answers:
        """Each node's answer is a new survey."""
        answers, checksum = dict(surveys), package.checksum

        def going() -> list[str]:
            return [name for name, answer in answers.items() if not answer.trouble]

        for start in range(0, len(package.data), _PIECE):
            piece = package.data[start : start + _PIECE]
            answers |= self._script(going(), f"receive {checksum} {start}", piece)
        had = {name: surveys[name].result["package"] for name in going()}
        # All nodes of one call get the same line.
        for version in dict.fromkeys(had.values()):
            names = [name for name in had if had[name] == version]
            answers |= self._script(names, f"put_in {checksum} {shlex.quote(version)}; survey")
        return answers

    def _script(
        self, names: Sequence[str], line: str, stdin: bytes = b"", seconds: float = _SECONDS
    ) -> Answers:
        ran = self._nodes.run_script(names, node_script(line), stdin, self._timeout or seconds)
        return {name: _with_cure(answer) for name, answer in ran.items()}


def _with_cure(answer: Answer) -> Answer:
    """The usual cures speak of a gpud on the node."""
    if answer.trouble is None or answer.cause != "no-answer":
        return answer
    reason = answer.trouble.reason.removeprefix("it ended without an answer: ")
    fix = "mend that, and run the same command again"
    if "sudo:" in reason:
        fix = "let this user run `sh` through sudo without a password, or log in as root"
    return replace(answer, trouble=Trouble("error", reason, fix))
