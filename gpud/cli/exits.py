"""Exit statuses."""

DONE = 0
FAILED = 1
USAGE = 2
NOT_IN_SYNC = 3
INTERRUPTED = 130


class UsageError(Exception):
    """The command cannot run as typed. Nothing was changed."""
