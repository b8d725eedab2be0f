"""Toolchains start in a sandbox, and package managers have their settings but not their credentials."""

import os
import sys
import tomllib
import venv

import pytest

from perdure.workers.vm.backends.sandbox import toolchains
from tests.rig import need
from tests.vm.machines.harness import write

URL = "https://mirror.example.com/all/"
SECRET_URL = "https://ada:canary@mirror.example.com/all/"
SETTINGS = {
    ".config/pip/pip.conf": f"""# was: canary
[global]
index-url = {SECRET_URL}
extra-index-url =
    {SECRET_URL}
    https://example.com/t/canary0123456789abcdefghij/
proxy = ada:canary@proxy.example.com:3128
""",
    ".npmrc": f"""@auth:registry={SECRET_URL}
//mirror.example.com/:_authToken=canary
//mirror.example.com/:_password = "canary"
_auth=canary
save-exact=true ; canary
""",
    ".yarnrc.yml": f'npmScopes:\n  job:\n    npmAuthToken: >\n      canary\n    npmRegistryServer: "{SECRET_URL}"\n',
    ".yarnrc": f'registry "{URL}"\n"//mirror.example.com/:_authToken" "canary"\n',
    ".condarc": f"channels:\n  - {SECRET_URL}\n  - https://example.com/?token=canary\n",
    ".gemrc": f":sources:\n- {SECRET_URL}\n:rubygems_api_key: canary\n",
    ".config/go/env": f"GOPROXY={SECRET_URL},direct\n",
    ".config/uv/uv.toml": f'[[index]]\nurl = "{SECRET_URL}"\ndefault = true\n',
    ".cargo/config.toml": f'registries.job = {{ index = "{URL}", token = "canary" }}\n[env]\nDB = "canary"\n',
    ".m2/settings.xml": f"""<settings xmlns="http://maven.apache.org/SETTINGS/1.0.0"><!-- canary -->
<servers><server><id>job</id><password>canary</password></server></servers>
<proxies><proxy><host>proxy.example.com</host><password>canary</password></proxy></proxies>
<mirrors><mirror><id>job</id><mirrorOf>*</mirrorOf><url>{SECRET_URL}</url></mirror></mirrors></settings>""",
}


@pytest.fixture
def configured(user):
    for name, text in SETTINGS.items():
        write(user / name, text)


def test_toolchains_on_the_path_run_without_the_rest_of_the_home(make_vm, user, monkeypatch):
    write(user / ".pyenv/shims/snake", "#!/bin/sh\nexec ~/.pyenv/versions/$(cat ~/.pyenv/version)/bin/snake")
    write(user / ".pyenv/version", "3")
    write(user / ".pyenv/versions/3/bin/snake", "#!/bin/sh\necho pyenv")
    write(node := user / ".nvm/versions/node/v1/lib/node_modules/npm/cli", "#!/bin/sh\necho nvm")
    (node.parents[3] / "bin").mkdir()
    (node.parents[3] / "bin/npm").symlink_to("../lib/node_modules/npm/cli")
    write(user / ".cargo/bin/cargo", "#!/bin/sh\ncat ~/.rustup/settings.toml")
    write(user / ".rustup/settings.toml", "cargo\n")
    write(user / ".local/share/pipx/venvs/tool/pyvenv.cfg", "")
    write(user / ".local/share/pipx/venvs/tool/bin/tool", "#!/bin/sh\necho pipx")
    (user / ".local/bin").mkdir()
    (user / ".local/bin/tool").symlink_to(user / ".local/share/pipx/venvs/tool/bin/tool")
    for secret in ".cargo/credentials.toml", ".local/share/keyring", "project/.env", "project/bin/x":
        write(user / secret, "canary")
    folders = [".pyenv/shims", ".nvm/versions/node/v1/bin", ".cargo/bin", ".local/bin", "project/bin", ""]
    monkeypatch.setenv("PATH", ":".join([*(str(user / folder) for folder in folders), os.defpath]))
    vm = make_vm("sandbox")
    assert vm.run("snake; npm; cargo; tool").text == "pyenv\nnvm\ncargo\npipx\n"
    assert vm.run("grep -rl canary ~").text == f"{user}/project/bin/x\n"


def test_the_projects_virtualenv_runs(make_vm, user):
    vm = make_vm("sandbox")
    venv.create(vm.work / ".venv", symlinks=True)
    assert vm.run(".venv/bin/python -c 'import ssl, sys; print(sys.prefix)'").text == f"{vm.work}/.venv\n"


def test_a_link_in_the_workspace_opens_no_folder(make_vm, user):
    vm = make_vm("sandbox")
    (vm.work / ".venv/bin").mkdir(parents=True)
    (vm.work / ".venv/bin/python").symlink_to(user / ".ssh/bin/python")
    assert "canary" not in vm.run("cat ~/.ssh/key .venv/bin/python").text


def test_programs_that_are_linked_from_elsewhere_bring_what_they_need(make_vm, user, tmp_path, monkeypatch):
    monkeypatch.setattr(toolchains, "OPT", opt := tmp_path / "opt")
    programs = {
        opt / "vendor/run": "data",
        user / "brew/Cellar/tool/1/bin/brewed": "../../../../share/data",
        user / ".sdkman/candidates/tool/1/bin/managed": "../lib/tool.jar",
    }
    for program, data in programs.items():
        write(program, f'#!/bin/sh\ncat "$(dirname "$(readlink -f "$0")")/{data}"')
        write((program.parent / data).resolve(), f"{program.name}\n")
    write(user / "project/built", "#!/bin/sh\necho built")
    write(user / "project/.env", "canary")
    for folder, program in [("bin", opt / "vendor/run"), ("bin", user / "project/built"), ("brew/bin", [*programs][1])]:
        (user / folder).mkdir(exist_ok=True)
        (user / folder / program.name).symlink_to(program)
    (user / ".sdkman/candidates/tool/current").symlink_to(user / ".sdkman/candidates/tool/1")
    monkeypatch.setenv("PATH", f"{user}/bin:{user}/brew/bin:{user}/.sdkman/candidates/tool/current/bin:{os.defpath}")
    said = make_vm("sandbox").run("run; brewed; managed; built; grep -rl canary ~; true").text
    assert said == "run\nbrewed\nmanaged\nbuilt\n"


def test_the_systems_maven_starts_and_asks_the_users_mirror(make_vm, configured):
    need("mvn")
    said = make_vm("sandbox").run("mvn --batch-mode --offline com.example:plugin:1:goal").text
    assert f"job ({URL})" in said


def test_settings_arrive_without_their_credentials(make_vm, configured):
    vm = make_vm("sandbox")
    seen = {name: vm.call("read_file", path=f"~/{name}").text for name in SETTINGS}
    assert not {name: text for name, text in seen.items() if "canary" in text or URL not in text}
    assert tomllib.loads(seen[".config/uv/uv.toml"]) == {"index": [{"url": URL, "default": True}]}


def test_pip_and_npm_read_their_settings(make_vm, configured):
    vm = make_vm("sandbox", read_paths=(sys.prefix,))
    vm.terminal = {"PATH": f"{os.path.dirname(need('npm'))}:{os.defpath}"}
    assert vm.run(f"{sys.executable} -m pip config get global.index-url").text == f"{URL}\n"
    assert vm.run("npm config get @auth:registry save-exact").text == f"@auth:registry={URL}\nsave-exact=true\n"


def test_a_certificate_that_the_settings_name_is_there(make_vm, user, monkeypatch):
    write(user / ".npmrc", f"cafile={user}/one.pem\n")
    monkeypatch.setenv("PIP_CERT", f"{user}/two.pem")
    write(user / "one.pem", "one\n")
    write(user / "two.pem", "two\n")
    assert make_vm("sandbox").run("cat ~/one.pem $PIP_CERT").text == "one\ntwo\n"


def test_a_refusal_by_a_registry_names_the_setting_that_shows_credentials_and_the_setting_does(
    make_vm, user, configured
):
    vm = make_vm("sandbox", network=True)
    assert "machine.read_paths" in vm.run("echo npm error code E401; false").text
    vm.configure(read_paths=(str(user / ".npmrc"),))
    assert vm.call("read_file", path="~/.npmrc").text == SETTINGS[".npmrc"]
