"""Applying and rolling back, with a check that the first plan showed each step and each file."""

from gpud.core.context import Rollback

# A record is shown by its settings, under a subject in words.
_NOT_SHOWN_AS_FILES = "/gpud-reconcile/", ".gpud/", "/etc/iscsi/", "/var/lib/iscsi/"


def _as_shown(step):
    """A build has no name until it is made, and a reload is the same whoever asks for it."""
    if step.action == "daemon-reload":
        return step.action
    return step.id._replace(subject="") if step.action == "switch-env" else step.id


def apply_as_shown(node, body, **options):
    """Returns the first plan."""
    existing = {path for path, file in node.state.files.items() if file.content and not file.target}
    node.forget_changes()
    plan = node.plan(body, **options)
    edits = [edit for step in plan.steps for edit in step.edits if edit.is_of_file]
    assert all(edit.before == node.host.read_text(edit.subject) for edit in edits)
    outcome = node.apply(body, approved=plan, **options)
    shown = {*map(_as_shown, plan.steps)}
    assert [each.step.id for each in outcome.results if _as_shown(each.step) not in shown] == []
    written = {each.partition(" ")[2] for each in node.changes("write", "remove")} & existing
    rewritten = {path for path in written if not any(each in path for each in _NOT_SHOWN_AS_FILES)}
    assert rewritten <= {edit.subject for edit in edits}
    assert outcome.remaining.converged, (outcome.remaining.blocked, outcome.remaining.steps)
    return plan


def there_and_back(node, earlier, later, allow=()):
    """Returns a twin that only ever got `earlier`, and the plan of the rollback."""
    apply_as_shown(node, earlier, allow=allow)
    twin = node.twin()
    spared = node.plan(earlier).spared
    apply_as_shown(node, later, allow=allow)
    plan = apply_as_shown(node, earlier, allow=allow, rollback=Rollback(spared))
    afterwards = node.plan(earlier)
    assert afterwards.converged
    said_to_stay = {name for name, what in plan.stays if "--allow prune" in what}
    assert {each.resource for each in afterwards.orphans} <= spared | said_to_stay
    assert node.store.load_ledger().pending == {}
    return twin, plan
