"""What Linux's NFS client makes of mount options."""

from __future__ import annotations

from gpud.sim.state import NodeState

_SERVER_LIMIT = 262144
_CACHE_TIMES = {"acregmin": "3", "acregmax": "60", "acdirmin": "30", "acdirmax": "60"}
_SHOWN_FLAGS = (
    *("sync", "dirsync", "lazytime", "noac", "nocto", "nordirplus", "noresvport", "nosharecache"),
    *("softreval", "fsc", "posix"),
)
_OF_MOUNTD = {"mountvers": "3", "mountport": "20048", "mountproto": "udp"}
_INHERITED = "fsc", "timeo", "retrans", *_OF_MOUNTD
_KNOWN = {
    *(*_CACHE_TIMES, *_SHOWN_FLAGS, "vers", "nfsvers", "rsize", "wsize", "actimeo", "timeo"),
    *("retrans", "proto", "tcp", "rdma", "port", "nconnect", "sec", "hard", "soft", "intr"),
    *("nolock", "lock", "bg", "fg", "retry", "lookupcache", "noacl", "local_lock", "namlen"),
    *("addr", "ac", "cto", "async", "nofsc", "minorversion", "acl", "rdirplus", "write"),
    *("clientaddr", "max_connect", "nosoftreval", "sharecache", "resvport", *_OF_MOUNTD),
    *("softerr", "noposix", "sloppy", "mounthost", "mountaddr"),
}


class RefusalError(Exception):
    """With the words of `mount`."""


def superblock(state: NodeState, source: str, asked: dict[str, str]) -> tuple[str, list[str]]:
    """Its device number and options: those of an earlier mount, if the two can share."""
    storage, server = state.storage, server_of(source)
    if asked.keys() - _KNOWN - {"ro"} and "sloppy" not in asked:
        raise RefusalError("mount.nfs: an incorrect mount option was specified")
    rdma = "rdma" in asked or asked.get("proto") == "rdma"
    if server in storage.down or (rdma and not storage.rdma):
        raise RefusalError("mount.nfs: Connection refused")
    if source in storage.gone:
        raise RefusalError(f"mount.nfs: access denied by server while mounting {source}")
    shown = _negotiated(asked, rdma)
    for other in (each for each in storage.mounts if each.server == server and not each.stale):
        theirs = dict(word.partition("=")[::2] for word in storage.superblocks[other.device])
        if theirs.get("vers") != shown["vers"]:
            continue
        if shown["vers"] != "3" or theirs["proto"] == shown["proto"]:
            shown.pop("nconnect", None)
            shown |= {key: theirs[key] for key in ("proto", "nconnect") if key in theirs}
        differing = {key for key in {*shown, *theirs} if shown.get(key) != theirs.get(key)}
        if differing <= {*_INHERITED} and "nosharecache" not in shown:
            return other.device, storage.superblocks[other.device]
    words = [f"{key}={value}" if value else key for key, value in shown.items()]
    return f"0:{100 + state.next_serial()}", words


def server_of(source: str) -> str:
    return source.partition(":/")[0].strip("[]")


def _negotiated(asked: dict[str, str], rdma: bool) -> dict[str, str]:
    needs_mountd = bool({"mountproto", "mountvers", "mounthost", "mountaddr"} & asked.keys())
    version = asked.get("vers") or asked.get("nfsvers") or ("3" if needs_mountd else "4")
    if needs_mountd and version != "3":
        raise RefusalError("mount.nfs: Protocol not supported")
    shown = {"ro" if "ro" in asked else "rw": ""}
    shown["vers"] = f"4.{asked.get('minorversion', 2)}" if version == "4" else version
    for key in ("rsize", "wsize"):
        shown[key] = str(
            max(min(int(asked.get(key, _SERVER_LIMIT)), _SERVER_LIMIT), 4096) // 4096 * 4096
        )
    for key, default in _CACHE_TIMES.items():
        value = "0" if "noac" in asked else asked.get(key, asked.get("actimeo", default))
        shown |= {key: value} if value != default else {}
    shown[next((key for key in ("soft", "softerr") if key in asked), "hard")] = ""
    shown |= {
        key: "" for key in _SHOWN_FLAGS if key in asked or (key == "sync" and "noac" in asked)
    }
    shown["proto"] = "rdma" if rdma else "tcp"
    shown |= {key: asked[key] for key in ("nconnect", "lookupcache") if key in asked}
    port = asked.get("port", "20049" if rdma else "2049")
    if port not in ("0", "2049"):
        shown["port"] = port
    if asked.get("write", "lazy") != "lazy":
        shown["write"] = asked["write"]
    shown |= _of_version_3(asked) if version == "3" else _of_version_4(asked)
    defaults = {"timeo": "600", "retrans": "2", "sec": "sys"}
    return shown | {key: asked.get(key, default) for key, default in defaults.items()}


def _of_version_3(asked: dict[str, str]) -> dict[str, str]:
    shown: dict[str, str] = {key: "" for key in ("nolock", "noacl") if key in asked}
    usual = dict(_OF_MOUNTD)
    if {"tcp", "rdma", "proto"} & asked.keys():
        usual["mountproto"] = "tcp"
    shown |= {key: asked.get(key, value) for key, value in usual.items()}
    return shown | {"local_lock": "all" if "nolock" in asked else asked.get("local_lock", "none")}


def _of_version_4(asked: dict[str, str]) -> dict[str, str]:
    shown = {"clientaddr": asked.get("clientaddr", "192.0.2.100"), "local_lock": "none"}
    if asked.get("max_connect", "1") != "1":
        shown["max_connect"] = asked["max_connect"]
    return shown
