"""A stream that passes for a terminal."""

import io

from gpud.cli.terminal import print_lines


class Screen(io.StringIO):
    def isatty(self):
        return True


def shown(lines, stream=None):
    stream = stream or Screen()
    print_lines(lines, stream)
    return stream.getvalue().splitlines()
