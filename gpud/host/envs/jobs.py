"""A job: a process that outlives gpud, and has only the rights of one account.

gpud opens the job's log and journal for it, so the account needs no access to the state folder.
"""

from __future__ import annotations

import json
import os
import pickle
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from gpud.host import files
from gpud.host.base import Completed, Host
from gpud.host.envs.base import Account, JobFiles
from gpud.host.errors import DeadlineError, HostError

_START = "import sys; sys.path[:] = sys.argv[1:]; from gpud.host.envs.worker import main; main()"
_LOG = 1
_MOST_OUTPUT = 1 << 18


def become(account: Account) -> None:
    if os.geteuid() != 0 or account.uid == 0:
        return
    try:
        os.initgroups(account.name, account.gid)
        os.setgid(account.gid)
        os.setuid(account.uid)
    except OSError as error:
        raise HostError(
            f"cannot act as {account.name}: {error.strerror}", f"run gpud as {account.name}"
        ) from error


def start(
    host: Host,
    account: Account,
    work: Callable[[Host], None],
    where: JobFiles,
    header: Mapping[str, object],
) -> subprocess.Popen[bytes]:
    # The job gets this process's modules, but never the working directory's.
    paths = [*(path for path in sys.path if os.path.isabs(path)), str(Path(__file__).parents[3])]
    with files.explained("start a job that writes", where.log), ExitStack() as opened:
        log, journal = (_open_anew(path, opened) for path in (where.log, where.journal))
        child = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _START, *paths],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=[journal],
            cwd="/",
            start_new_session=True,
        )
        assert child.stdin
        # It does nothing until it has its work, so no job runs that the journal does not name.
        with child.stdin:
            process = host.process(child.pid)
            first = {**header, "pid": child.pid, "born": process and process.started}
            os.write(journal, json.dumps(first).encode())
            pickle.dump((account, work, journal), child.stdin)
    return child


def _open_anew(path: str, opened: ExitStack) -> int:
    # A new file, because what an earlier job started may still write to the old one.
    files.remove(path)
    descriptor = files.open_in_place(path, os.O_RDWR | os.O_APPEND, 0o644)
    opened.callback(os.close, descriptor)
    return descriptor


def log(text: str) -> None:
    with suppress(OSError):
        os.write(_LOG, f"[{time.strftime('%F %T')}] {text}\n".encode(errors="replace"))


def run(argv: Sequence[str], variables: Mapping[str, str], deadline: float) -> Completed:
    import psutil

    log("$ " + shlex.join("..." if "\n" in word else word for word in argv))
    begin = os.fstat(_LOG).st_size
    with files.explained("run", argv[0]):
        child = subprocess.Popen(argv, stdin=subprocess.DEVNULL, env={**os.environ, **variables})
    try:
        status = child.wait(deadline)
    except subprocess.TimeoutExpired:
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                process.kill()
        raise DeadlineError(f"it did not finish within {deadline:g} s") from None
    begin = max(begin, os.fstat(_LOG).st_size - _MOST_OUTPUT)
    return Completed(status, os.pread(_LOG, _MOST_OUTPUT, begin).decode(errors="replace"))


def flush(path: str) -> None:
    answer = run(["sync", "--file-system", path], {}, 3600)
    if answer.status:
        raise HostError(f"cannot write {path}: {answer.complaint}", "check that filesystem")
