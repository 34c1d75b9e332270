"""daemon."""

from __future__ import annotations

import os
from functools import partial

from gpud.cli import exits
from gpud.cli.invocation import Invocation
from gpud.cli.logs import journal_log
from gpud.daemon.passes import Passes
from gpud.daemon.service import serve
from gpud.daemon.source import Source


def run(call: Invocation) -> int:
    log = journal_log(call.json)
    source = Source(call.local, os.path.abspath(call.config), call.node, log)
    passes = Passes(partial(call.store, writable=True), source, log)
    serve(call.local, call.state_dir, passes, log)
    return exits.DONE
