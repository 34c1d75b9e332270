"""What the tests of the history and the status make happen on a node."""

import json

from gpud.core import summary
from gpud.core.edits import diff_of, hidden_in
from gpud.core.history import Run
from gpud.daemon import control
from gpud.review.differences import between
from tests.support.node import QUIET, parse

HISTORY = "/var/lib/gpud-reconcile/history.jsonl"


def file(path, content, extra=""):
    return f'[[file]]\npath = "{path}"\ncontent = {json.dumps(content)}\n{extra}\n'


def bring_in(node, body, before=None, by="apply", user="alice", why=""):
    new, old = parse(body), None if before is None else parse(before)
    run = Run(by, user, new.revision, why)
    with node.store.revisions.attempting(new.source, "/etc/gpud/cluster.toml", run, {}):
        node.store.revisions.finish(run)
    edits = between(node.host, old, new, "dgx01")
    more = {"previous": old and old.revision, "diff": diff_of(edits), "hidden": hidden_in(edits)}
    node.store.history.add_event(run, "revision", f"{new.revision} came into force", **more)
    return run


def one_pass(node, body, run=None, **options):
    """The daemon's, unless a run is given."""
    reconciler = node.reconciler(body, trigger="apply" if run else "daemon", **options)
    outcome = reconciler.apply(QUIET, run=run)
    revision = parse(body).revision
    control.report_pass(node.store, reconciler.trigger, revision, summary.of_outcome(outcome))
    return outcome
