"""Where an answer departs from its schema.

It is checked in a process of its own, since an ordinary `pattern` can take years over the wrong text.
"""

import json
from pathlib import Path

from ....protocol.session.output import json_in
from .subprocesses import run_script

CHECK_S = 20.0


async def faults(schema: str, answer: str) -> list[str]:
    try:
        lines = f"{json_in(schema)}\n{json_in(answer)}".encode()
    except ValueError as error:
        return [f"It is not JSON: {error}"]
    try:
        printed = await run_script(Path(__file__).with_name("list_faults.py"), input=lines, timeout_s=CHECK_S)
    except TimeoutError:
        return [f"Checking it took over {CHECK_S:g} s, most likely against a pattern that it does not match"]
    except OSError as error:
        return [f"It could not be checked: {error}"]
    return list(json.loads(printed))
