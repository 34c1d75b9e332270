"""The package's `gpud`. Its postinst adds the first line, which names the copy to run from."""

import fcntl
import os
import sys

if __name__ == "__main__":
    # An upgrade leaves the copy in place for as long as this process holds the lock.
    fcntl.flock(os.open(sys.prefix, os.O_RDONLY), fcntl.LOCK_SH)
    from gpud.cli.main import main

    sys.exit(main())
