"""The interface that the real tools and the simulated ones share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from gpud.host.base import Completed, Host, Process

T = TypeVar("T")

BY_LINK = ""


@dataclass(frozen=True)
class Account:
    name: str
    uid: int
    gid: int
    home: str


@dataclass(frozen=True)
class JobFiles:
    log: str
    journal: str
    """One JSON object a line. The first holds the job's `pid`, and when that was `born`."""


@dataclass(frozen=True)
class WheelFile:
    metadata: str
    record: str
    fingerprint: str
    """Of what is in it, whenever it was packed."""
    unpacked_bytes: int


@dataclass(frozen=True)
class Download:
    url: str
    size: int
    cached: bool


class EnvTools(ABC):
    """Fails with `HostError`. Only `acting_as` has a deadline for a filesystem that hangs."""

    @abstractmethod
    def account(self, name: str | None) -> Account | None:
        """By name or uid. With neither, the one that gpud runs as."""

    @abstractmethod
    def acting_as(
        self, account: Account, subject: str, deadline: float, work: Callable[[], T]
    ) -> T:
        """Like `Host.isolated`. Root gives up its rights first, so `work` must import nothing."""

    @abstractmethod
    def start_job(
        self,
        account: Account,
        work: Callable[[Host], None],
        files: JobFiles,
        header: Mapping[str, object],
    ) -> None:
        """Runs `work` as `account`, in a process that outlives this one."""

    @abstractmethod
    def report(self, event: Mapping[str, object]) -> None:
        """In a job: adds a line to its journal, if there is room."""

    @abstractmethod
    def run(self, argv: Sequence[str], variables: Mapping[str, str], deadline: float) -> Completed:
        """In a job: runs a command. Both its streams go to the log, and come back as `stdout`."""

    @abstractmethod
    def solve(
        self,
        specs: Sequence[str],
        channels: Sequence[str],
        preferred: Mapping[str, str],
        cuda: str | None,
        cache: str,
    ) -> list[Download]:
        """In a job. Keeps the `preferred` URL of each name, where the specs allow it."""

    @abstractmethod
    def fetch(self, pinned: Sequence[str], cache: str) -> list[Download]:
        """In a job: downloads each `URL#hash` and checks it, instead of solving."""

    @abstractmethod
    def install(self, downloads: Sequence[Download], prefix: str, cache: str) -> None:
        """In a job: links what `solve` or `fetch` gave, and runs its post-link scripts."""

    @abstractmethod
    def activation(self, prefix: str) -> str:
        """In a job: the lines of bash that activate an env."""

    @abstractmethod
    def platform_tags(self) -> tuple[str, ...]:
        """Those of the wheels that run on this node."""

    @abstractmethod
    def read_wheel(self, path: str) -> WheelFile: ...

    @abstractmethod
    def signature(self, path: str) -> str:
        """Changes whenever the file does, and costs no reading."""

    @abstractmethod
    def remove_tree(self, path: str) -> None: ...

    @abstractmethod
    def tree_bytes(self, path: str) -> int: ...

    @abstractmethod
    def flush(self, path: str) -> None:
        """Returns once all that was written to the filesystem of `path` would survive a crash."""

    @abstractmethod
    def users(self, folder: str, link: str) -> dict[str, list[Process]]:
        """This node's processes that use something in `folder`, by the name directly below it.

        Those that have activated the symlink `link` are under `BY_LINK`.
        """
