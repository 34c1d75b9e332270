"""Failures of the node, as opposed to bugs in gpud."""


class HostError(Exception):
    """Something on the node failed. `fix` tells the administrator what to do about it."""

    def __init__(self, reason: str, fix: str = "") -> None:
        super().__init__(reason, fix)
        self.reason = reason
        self.fix = fix

    def __str__(self) -> str:
        return self.reason

    @property
    def with_fix(self) -> str:
        return f"{self.reason}; {self.fix}" if self.fix else self.reason


class DeadlineError(HostError):
    """No answer came in time, so the outcome is unknown."""


class DriverHungError(DeadlineError):
    """Whatever else needs the driver would hang too, perhaps halfway through a change."""


class BrokenMountError(HostError):
    """The filesystem is mounted, but answers only with errors until it is mounted anew."""


class MissingToolError(HostError):
    """A program is not installed."""
