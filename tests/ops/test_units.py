"""The units that `service install` writes, as systemd itself reads them."""

import re
import subprocess
from pathlib import Path

import pytest

from perdure.protocol.errors import PerdureError
from perdure.protocol.paths import Home
from perdure.supervisor.ops.service import Target, label_of, stack_unit
from tests.rig import need
from tests.rig.stack import API_KEY, PROGRAM

DEPLOY = Path(__file__).parents[2] / "deploy"
USER = Path("/home/ada")
USUAL = Target(
    USER / ".local/bin/perdure", USER / ".perdure", None, f"{USER}/.local/bin:/usr/local/bin:/usr/bin:/bin", USER
)


def verify(stack, *units, level="info"):
    env = stack.env | {"XDG_RUNTIME_DIR": str(stack.workspace), "SYSTEMD_LOG_LEVEL": level}
    command = [need("systemd-analyze"), "--user", "--man=no", "verify", *units]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def test_the_unit_in_deploy_is_the_one_that_install_writes_for_the_usual_paths():
    assert (DEPLOY / "perdure.service").read_text() == stack_unit(USUAL)


@pytest.mark.parametrize("name", ["plain", 'Zoë\'s "100%" $HOME %h {x} ;\\n #\t[a]*\nExecStop=no\\'])
def test_systemd_reads_back_any_home_and_profile_without_complaint(stack, name):
    (root := stack.root / name).joinpath("profiles/work").mkdir(parents=True)
    stack.set(home=root)
    done = stack.cli("--profile", "work", "service", "install", "--backups", stack.workspace / name)
    units = done.stdout.splitlines()
    assert [Path(unit).parent for unit in units] == [stack.user_home / ".config/systemd/user"] * 3
    assert verify(stack, *units) == ""
    dump = verify(stack, *units, level="debug")
    assert f"Environment: PERDURE_HOME={root}\n" in dump
    assert f"Command Line: {PROGRAM} --profile work up --foreground\n" in dump
    assert all(line in dump for line in ("KillMode: process", "Type: notify", "OOMPolicy: continue"))
    assert "PERDURE_MODEL_API_KEY" in done.stderr and API_KEY not in dump + done.stderr


def test_printing_the_unit_writes_nothing(stack):
    assert "Type=notify" in stack.cli("service", "install", "--print").stdout
    assert not list(stack.user_home.iterdir()) and not stack.home.root.exists()


def test_no_two_homes_share_a_unit():
    profiles = [USER / ".perdure/profiles" / name for name in ("work", "backup", "work-backup")]
    roots = [USER / ".perdure", *profiles, Path("/a/work"), Path("/b/work"), Path("/b/日本"), Path("/b/中国")]
    labels = [label_of(Home(root), {"HOME": str(USER)}) for root in roots]
    assert labels[:2] == ["perdure", "perdure-work"] and all(re.fullmatch(r"[\w.-]+", x, re.ASCII) for x in labels)
    assert len({*labels, *(f"{label}-backup" for label in labels)}) == 2 * len(roots)


@pytest.mark.parametrize("change", [{"program": Path("/it's/perdure")}, {"root": Path("/caf\udce9")}])
def test_a_path_that_systemd_cannot_take_is_refused(change):
    with pytest.raises(PerdureError, match="systemd"):
        stack_unit(USUAL._replace(**change))
