"""Telling a Python traceback from whatever else a process prints, a line at a time."""

import re

# How Python begins one, or the dump of a process that hangs or has a fault.
_HEADING = re.compile(
    r"Traceback \(most|During handling of|The above exception|Exception (ignored|in thread)|Fatal Python error"
    r"|(Current t|T)hread 0x| +\+ Exception Group"
)


class Tracebacks:
    """Of one process."""

    def __init__(self) -> None:
        self._is_inside = False

    def have(self, line: str) -> bool:
        """After a heading come indented lines, and then the exception."""
        is_heading = _HEADING.match(line) is not None
        is_part = is_heading or self._is_inside
        self._is_inside = is_heading or (is_part and line.startswith(" "))
        return is_part
