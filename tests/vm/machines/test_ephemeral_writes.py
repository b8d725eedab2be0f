"""A write that ends with the machine says so, and no other does."""

import pytest

from tests.vm.machines.harness import ISOLATED, on_every

pytestmark = on_every(ISOLATED)

NOTE = "The user cannot see it"


@pytest.mark.parametrize("path", ["/tmp/report.md", "~/report.md"])
def test_a_file_tool_says_so(vm, path):
    assert f"{path}. {NOTE}" in vm.call("write_file", path=path, content="old").text
    assert NOTE in vm.call("edit_file", path=path, old="old", new="new").text
    assert vm.call("read_file", path=path).text == "new"


@pytest.mark.parametrize(
    "command",
    [
        "echo x >~/one.md",
        'echo x > "$HOME/two words"',
        'echo x > "${HOME}"/three',
        "dd if=/dev/null of=/tmp/out.csv",
        "sh -c \"touch '/tmp/quoted name'\"",
        "touch copied; cp copied ~",
        "echo x > ../beside",
    ],
)
def test_a_command_that_names_the_place_says_so(vm, command):
    assert NOTE in vm.run(command).text


def test_reading_there_and_writing_the_workspace_say_nothing(vm):
    vm.run(f"echo x > /tmp/old; ln -s '{vm.work}' /tmp/link")
    assert vm.run(f"cat /tmp/old | tee /tmp/link/one '{vm.work}/two' /dev/stderr > /dev/null").text == "x\n"
    assert NOTE not in vm.call("write_file", path=f"{vm.work}/three", content="").text
