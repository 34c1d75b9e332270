"""Running a command whose failure is the step's failure."""

from __future__ import annotations

from dataclasses import dataclass

from gpud.host.base import Host
from gpud.host.errors import HostError


@dataclass(frozen=True)
class Command:
    argv: tuple[str, ...]
    fix: str
    deadline: float = 120.0
    killable: bool = True

    def run(self, host: Host) -> None:
        self.output(host)

    def output(self, host: Host) -> str:
        answer = host.run(self.argv, self.deadline, killable=self.killable)
        if answer.status:
            program = next(word for word in self.argv if word != "env" and "=" not in word)
            raise HostError(f"{program} said: {answer.complaint}", self.fix)
        return answer.stdout
