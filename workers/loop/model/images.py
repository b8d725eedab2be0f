"""An image as every provider takes it. The session keeps the original.

Images are decoded in a process of their own: a hostile one then costs the loop no memory, and cannot crash it.
"""

from pathlib import Path

import msgspec
from msgspec import Struct

from ....protocol.messages.loop import Picture
from .interface import Fitted
from .subprocesses import run_script

# Anthropic's limits are the strictest: this side in a request with many images, and 32 MB for a whole request, which
# history.MAX_SHOWN_IMAGES of this size stay under in base64.
MAX_SIDE = 2000
MAX_BYTES = 1024 * 1024
MAX_PIXELS = 64_000_000  # of an image that is decoded at all
SCALE_S = 30.0


class _Scaled(Struct):
    fault: str = ""
    mime: str = ""
    before: tuple[int, int] = (0, 0)
    after: tuple[int, int] = (0, 0)


def left_out(reason: str) -> Fitted:
    return Fitted(None, f"An image was left out: {reason}.")


async def fit(data: bytes) -> Fitted:
    script = Path(__file__).with_name("scale_image.py")
    try:
        printed = await run_script(script, MAX_SIDE, MAX_BYTES, MAX_PIXELS, input=data, timeout_s=SCALE_S)
    except TimeoutError:
        return left_out(f"decoding it took over {SCALE_S:g} s")
    except OSError:
        return left_out("the program that decodes it failed")
    head, _, data = printed.partition(b"\n")
    scaled = msgspec.json.decode(head, type=_Scaled)
    if scaled.fault:
        return left_out(scaled.fault)
    note = "An image was scaled from {}x{} to {}x{} pixels.".format(*scaled.before, *scaled.after)
    return Fitted(Picture(scaled.mime, data), note if scaled.before != scaled.after else "")
