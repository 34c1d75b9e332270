"""A simulated node's mounts, and the servers around it, as plain data.

Any server, export or target that is asked for exists, unless it is listed as down or gone.
"""

from __future__ import annotations

from dataclasses import dataclass, field

CLUSTER_FILESYSTEMS = "lustre", "beegfs", "cifs", "wekafs", "gpfs"


@dataclass
class SimMount:
    id: int
    parent: int
    path: str
    source: str
    type: str
    device: str
    flags: list[str]
    volume: str
    """Where its files are kept while it is not mounted."""
    root: str = "/"
    server: str = ""
    stale: bool = False

    @property
    def is_remote(self) -> bool:
        return bool(self.server) or self.type in CLUSTER_FILESYSTEMS


@dataclass
class SimDisk:
    wwid: str
    type: str = ""
    """Of its filesystem. Empty if it is blank."""
    label: str = ""


@dataclass
class SimTarget:
    luns: list[SimDisk]
    chap: list[str] = field(default_factory=list)
    """The user and the secret that it demands."""


@dataclass
class SimSession:
    id: int
    target: str
    address: str
    port: int
    interface: str


@dataclass
class SimStorage:
    mounts: list[SimMount] = field(default_factory=list)
    superblocks: dict[str, list[str]] = field(default_factory=dict)
    """The options of each, by device number."""
    disks: dict[str, SimDisk] = field(
        default_factory=lambda: {"md1": SimDisk("raid", "ext4", "raid")}
    )
    targets: dict[str, SimTarget] = field(default_factory=dict)
    sessions: list[SimSession] = field(default_factory=list)
    sysfs: dict[str, str] = field(default_factory=dict)
    """What the kernel shows of the disks and sessions, as of the last login or logout."""
    down: list[str] = field(default_factory=list)
    """Addresses that do not answer."""
    gone: list[str] = field(default_factory=list)
    """Exports that the server refuses."""
    detached: list[str] = field(default_factory=list)
    """Disks whose filesystem lives on outside the mount table, as after `umount -l`."""
    uninstalled: list[str] = field(default_factory=list)
    rdma: bool = True
    loaded_fstab: str | None = None
    """As systemd last read it."""
    slow_pid_file: bool = False
    """cachefilesd's script then reports a failure although the daemon has started."""
    emergency: bool = False
    """The last boot stopped at a mount."""
