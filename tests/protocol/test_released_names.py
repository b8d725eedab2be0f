"""released-names.txt has each module that a release offered, with the classes, functions and constants in it."""

import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from perdure.protocol import frames

RELEASED = [line.split() for line in Path(__file__).with_name("released-names.txt").read_text().splitlines()]


def python(code):
    return subprocess.run([sys.executable, "-Pc", code], capture_output=True, text=True)


def test_every_released_name_still_imports():
    result = python("\n".join(f"from {module} import {', '.join(names)}" for module, *names in RELEASED))
    assert not result.stderr


@pytest.mark.parametrize(
    "code",
    [
        "from perdure.supervisor.launch import Stack",
        "from perdure.protocol import records; from perdure.protocol.session.records import User\n"
        "assert records.User is User",
        "import perdure.protocol.log; perdure.protocol.log.Log",
        "from perdure.protocol.fold import *; fold([])",
        "from perdure.protocol.tools import VERBS; tool, runner, kind = VERBS['run']; assert runner == 'machine'",
    ],
)
def test_a_moved_module_imports_in_any_form_as_a_programs_first_import(code):
    assert not python(code).stderr


def test_a_module_that_never_existed_is_not_found():
    assert "ModuleNotFoundError" in python("import perdure.protocol.nothing").stderr


def test_a_frame_of_the_old_module_holds_its_message_packed():
    frame = frames.decode(frames.encode(7, frames.Ok(), final=False, n=2))
    assert frame == frames.Frame(1, 7, False, msgspec.Raw(msgspec.msgpack.encode({"type": "Ok"})), 2)
    assert frame.message() == frames.Ok()
