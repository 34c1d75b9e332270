"""The text that a step changes, before and after. Diffs, approvals and history are views of it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property


@dataclass(frozen=True)
class Edit:
    subject: str
    """A file's absolute path, or words for other text, such as "packages of /opt/envs/a"."""
    before: str | None = field(repr=False)
    """None if there is none. Of a file it is all of the content, exactly as the probe read it."""
    after: str | None = field(repr=False)
    secret: str = ""
    """Why some or all of the text must not be shown."""
    masked: tuple[str | None, str | None] | None = field(default=None, repr=False)
    """Both texts with their secrets blanked out. Without it, `secret` hides all."""

    @property
    def is_of_file(self) -> bool:
        return self.subject.startswith("/")

    @cached_property
    def diff(self) -> str | None:
        """Safe to show to anyone. None if all is hidden, or nothing that may be shown differs."""
        from gpud.core.diffs import unified

        if self.secret and not self.masked:
            return None
        before, after = self.masked or (self.before, self.after)
        return unified(self.subject, before, after) or None


def diff_of(edits: Iterable[Edit]) -> str | None:
    return "".join(edit.diff or "" for edit in edits) or None


def hidden_in(edits: Iterable[Edit]) -> str | None:
    """Says what a diff leaves out, and why."""
    return "; ".join(dict.fromkeys(edit.secret for edit in edits if edit.secret)) or None
