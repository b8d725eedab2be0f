"""The screen tools, with a real X server and a real terminal."""

import struct
import zlib

import pytest

from tests.rig import need
from tests.vm.machines.harness import ISOLATED, Vm, on_every

pytestmark = on_every(ISOLATED)


@pytest.fixture(scope="module")
def vm(backend, tmp_path_factory):
    need("Xvfb")
    need("xterm")
    made = Vm(tmp_path_factory.mktemp("desktop"), backend, desktop=True)
    yield made
    made.close()


def terminal(vm, script, options=""):
    """A terminal that runs `script` and stays open until the test ends."""
    vm.run("rm -f ready ended")
    command = f"xterm -u8 -geometry 80x24+0+0 {options} -e sh -c 'stty raw -echo; {script}; touch ended'"
    assert "window is open" in vm.call("launch_app", command=command).text
    wait_for(vm, "ready")


def wait_for(vm, name):
    assert vm.run(f"until [ -e {name} ]; do sleep 0.02; done", timeout_s=60).status == "ok"


def received(vm):
    wait_for(vm, "ended")
    return (vm.work / "got").read_bytes()


def test_long_text_in_many_scripts_arrives_exactly(vm):
    han = "".join(map(chr, range(0x4E00, 0x4E00 + 120)))
    text = f"héllo ÉÀß <Привет, Мир> ~|\"' Ωμέγα مرحبا नमस्ते 한글 😀\t{han} e\u0301 {'aA1!' * 100}\n"
    terminal(vm, f"touch ready; head -c {len(text.encode())} > got")
    assert vm.call("type", text=text).status == "ok"
    assert received(vm).decode() == text.replace("\n", "\r")


def test_keys_are_pressed_by_name_and_in_chords(vm):
    terminal(vm, "touch ready; head -c 8 > got")
    assert vm.call("key", keys="ctrl+a Ctrl + B enter shift+x Up +").status == "ok"
    assert received(vm) == b"\x01\x02\rX\x1b[A+"


def test_clicks_and_the_wheel_reach_the_window_at_their_place(vm):
    terminal(vm, r'printf "\033[?1000h\033[c"; head -c 3 > /dev/null; touch ready; head -n 1 > got')
    vm.call("click", x=5, y=5)
    vm.call("move", x=5, y=20)
    vm.call("scroll", direction="up", amount=1)
    vm.call("key", keys="ctrl+j")
    assert received(vm).endswith(b'\x1b[M !!\x1b[M#!!\x1b[M`!"\n')  # press and release in row 1, the wheel in row 2


def test_a_screenshot_is_a_png_of_what_is_on_the_screen(vm):
    terminal(vm, "touch ready; head -c 1 > got", "-bg '#ff8000'")
    outcome = vm.call("screenshot")
    vm.call("key", keys="x")
    received(vm)
    png = outcome.pictures[0].data
    assert struct.unpack(">II", png[16:24]) == (outcome.facts["width"], outcome.facts["height"]) == (1280, 800)
    rows = zlib.decompress(png[41:-16])
    assert [rows[y * 3841 + 301 : y * 3841 + 304] for y in (100, 700)] == [b"\xff\x80\x00", b"\0\0\0"]


@pytest.mark.parametrize(
    ("name", "arguments", "why"),
    [
        ("click", {"x": 1280, "y": 0}, "off the screen"),
        ("move", {"x": 0, "y": -1}, "off the screen"),
        ("click", {"x": 2**40, "y": 0}, "off the screen"),
        ("click", {"x": 1, "y": 1, "count": 10**6}, "count must be"),
        ("scroll", {"amount": 10**6}, "amount must be"),
        ("key", {"keys": "ctrl+nokey"}, "no key named 'nokey'"),
        ("key", {"keys": " "}, "Name 1 to"),
        ("type", {"text": "a\0"}, "control character"),
        ("launch_app", {"command": "no-such-program"}, "command not found"),
    ],
)
def test_bad_input_gets_a_clear_error(vm, name, arguments, why):
    outcome = vm.call(name, **arguments)
    assert outcome.status == "error" and why in outcome.text


def test_a_desktop_that_died_is_replaced(vm):
    vm.run("p=$(grep -lx Xvfb /proc/[0-9]*/comm | cut -d/ -f3); kill -9 $p; while kill -0 $p; do sleep 0.02; done")
    assert vm.call("screenshot").status == "ok"


def test_the_screen_tools_name_their_setting(backend, make_vm):
    assert "machine.desktop" in make_vm(backend).call("screenshot").text
