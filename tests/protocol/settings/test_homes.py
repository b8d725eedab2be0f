from contextlib import closing

import pytest

from perdure.protocol.errors import PerdureError
from perdure.protocol.paths import Home
from perdure.protocol.settings import Limits, Settings, config
from tests.rig import Stack


def test_a_profile_in_a_deep_home_with_spaces_reads_and_writes_only_its_own(model):
    with closing(Stack(model.url, home="/".join(["a deep folder"] * 12))) as stack:
        stack.set(model_base_url=None, model_name=None, model_api_key=None)
        stack.configure("not even TOML")
        options = ("--provider", "vllm", "--base-url", model.url, "--model", "the profile's", "--no-test")
        stack.cli("--profile", "work", "init", *options)
        assert stack.cli("--profile", "work", "run", "-s", "a", "hello").stdout == "ok\n"
        stack.cli("--profile", "work", "down")
        assert model.requests[0]["model"] == "the profile's"
        assert (stack.home.root / "profiles/work/sessions/a").is_dir()
        assert {path.name for path in stack.home.root.iterdir()} == {"config.toml", "profiles"}
        assert stack.processes() == []


@pytest.mark.parametrize("command", ["run hello", "up", "acp", "doctor", "config show", "sessions list"])
def test_a_missing_profile_is_an_error_and_is_not_created(stack, command):
    result = stack.cli("--profile", "work", *command.split(), code=1)
    assert "perdure --profile work init" in result.stderr
    assert not stack.home.root.exists()


@pytest.mark.parametrize("name", ["", "..", "a/b", "/tmp"])
def test_a_profile_s_name_cannot_lead_out_of_the_profiles(tmp_path, name):
    with pytest.raises(PerdureError, match="not a valid profile name"):
        Home.find({"PERDURE_HOME": str(tmp_path)}, name, must_exist=False)


def test_a_setting_that_an_older_supervisor_lacks_differs_only_if_it_is_set():
    older = {name: digest for name, digest in config.fingerprint(Settings()).items() if name != "limits.patience_s"}
    assert config.differences(Settings(), older) == []
    assert config.differences(Settings(limits=Limits(patience_s=1)), older) == ["limits.patience_s"]
