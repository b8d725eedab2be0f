"""A time of day that a test can set, for every process of one stack."""

_SHIM = """import os, time
real = time.time
time.time = lambda: real() + float(os.readlink({link!r}))
"""


def settable_clock(stack):
    """Call it before the first command. Returns a function that takes the offset in seconds."""
    (folder := stack.root / "clock").mkdir()
    stack.before_each_process(_SHIM.format(link=str(folder / "offset")))

    def set_offset(seconds):
        (folder / "new").symlink_to(str(seconds))
        (folder / "new").replace(folder / "offset")

    set_offset(0)
    return set_offset
