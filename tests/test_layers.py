"""The checks of `make lint` that guard the design, each shown code that breaks it."""

import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
faults = runpy.run_path(str(ROOT / ".ci" / "check_imports.py"))["faults"]


@pytest.mark.parametrize(
    ("path", "source", "objection"),
    [
        ("protocol/session/x.py", "import time", "pure code may not import time"),
        ("protocol/session/x.py", "from ..store.reader import Log", "protocol.session may not import"),
        ("protocol/session/x.py", "from ..settings import config", "pure code may not import"),
        ("workers/loop/decide/x.py", "from ..world import World", "pure code may not import"),
        ("workers/loop/decide/x.py", "async def f(g): await g()", "may not wait"),
        ("workers/loop/decide/x.py", "from datetime import datetime; datetime.now()", "may not call now"),
        ("workers/loop/decide/x.py", "open('file')", "may not call open"),
        ("protocol/store/x.py", "from ..views import listing", "protocol.store may not import"),
        ("protocol/client/x.py", "from ...supervisor import core", "protocol.client may not import"),
        ("protocol/x.py", "from . import text", "is in no layer"),
        ("workers/vm/x.py", "from ..loop import driver", "workers.vm may not import"),
        ("workers/vm/guest/x.py", "from ....protocol import text", "guest may not import"),
        ("supervisor/x.py", "from .ops import local", "may import supervisor.ops"),
        ("supervisor/x.py", "from ..protocol.views import listing", "supervisor may not import"),
        ("supervisor/ops/x.py", "from ...protocol.store.writer import Writer", "only workers.loop"),
        ("cli/x.py", "from ..workers import runtime", "cli may not import"),
        ("cli/x.py", "import perdure.protocol", "relative"),
    ],
)
def test_an_import_that_breaks_a_layer_is_refused(path, source, objection):
    assert objection in " ".join(faults(Path(path), source))


@pytest.mark.slow
def test_a_new_kind_of_record_fails_the_type_check_until_each_match_has_it(tmp_path):
    for folder in ("protocol", "workers"):
        shutil.copytree(ROOT / folder, tmp_path / "perdure" / folder)
    records = tmp_path / "perdure/protocol/session/records.py"
    new = "class Nap(Record, frozen=True):\n    pass\n\n\nAnyRecord = (Nap |"
    records.write_text(records.read_text().replace("AnyRecord = (", new))
    command = [sys.executable, "-m", "mypy", "--config-file", ROOT / "pyproject.toml", "-p", "perdure"]
    lines = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout.splitlines()
    refused = {Path(line.partition(":")[0]).stem for line in lines if '"Nap"' in line}
    assert refused >= {"fold", "wording", "transcript", "copies"}
