import os
from contextlib import suppress

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from perdure.protocol.errors import PerdureError
from perdure.protocol.settings import Model, Server, Settings, config
from perdure.protocol.settings.schema import flatten, variable

CLEAN = '# é\n[model]\nbase_url = "http://h/v1"\nname = "café"\n\n[limits]\nmax_rounds = 7\n'
EVERY_KEY = list(flatten(Settings(models={"a": Model()}, mcp={"a": Server()})))


def test_with_no_file_and_no_variable_everything_is_at_its_default(read):
    assert config.explain(read.home, {}) == (Settings(), {})


def test_a_variable_overrides_the_file_and_each_value_knows_its_source(read):
    found, sources = read.explain(CLEAN, PERDURE_LIMITS_MAX_ROUNDS="9", PERDURE_MODEL_NAME=" ")
    assert (found.limits.max_rounds, found.model.name) == (9, "café")
    assert sources["limits.max_rounds"] == "PERDURE_LIMITS_MAX_ROUNDS"
    assert sources["model.name"] == f"{read.home.config}, line 4"


def test_every_setting_has_a_variable_of_its_own():
    for name, _, default in EVERY_KEY:
        text = default if isinstance(default, str) else msgspec.json.encode(default).decode()
        assert list(config.variables({variable(name): text or "x"})) == [variable(name)]
    assert len({variable(name) for name, _, _ in EVERY_KEY}) == len(EVERY_KEY)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_as_editors_save_it_reads_like_a_clean_one(read, encoding, newline):
    assert read.explain(CLEAN.replace("\n", newline).rstrip().encode(encoding)) == read.explain(CLEAN)


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("machine.network", "True", True),
        ("machine.network", " YES\r", True),
        ("model.probe", "0", False),
        ("tools.approval", "Ask", "ask"),
        ("limits.day_tokens", "1_000_000", 10**6),
        ("limits.day_usd", "2", 2.0),
        ("machine.env", "A, B", ("A", "B")),
        ("machine.read_paths", "/a:/b c/", ("/a", "/b c")),
        ("local.args", "--tensor-split 1,2 --alias 'a b'", ("--tensor-split", "1,2", "--alias", "a b")),
        ("local.args", '["-t", 4]', ("-t", "4")),
    ],
)
def test_a_variable_is_read_as_people_write_it(read, name, text, value):
    assert {name: value for name, _, value in flatten(read(**{variable(name): text}))}[name] == value


def test_a_path_starts_at_the_home_in_the_file_and_at_the_current_folder_in_a_variable(read):
    found = read(
        '[machine]\nread_paths = ["~/a", "$HOME/b", "c"]\n[mcp.x]\ncommand = "npx"', PERDURE_HTTP_WORKSPACE="work"
    )
    assert found.machine.read_paths == (*map(os.path.expanduser, ("~/a", "~/b")), str(read.home.root / "c"))
    assert found.http.workspace == os.path.abspath("work")
    assert found.mcp["x"].command == "npx"


def test_a_variable_reaches_a_table_whose_name_it_cannot_spell(read):
    found = read('[mcp.My-Server]\nurl = "http://a"', PERDURE_MCP_MY_SERVER_URL="http://b")
    assert found.mcp == {"My-Server": Server(url="http://b")}


@pytest.mark.parametrize(
    ("toml", "line", "meant"),
    [
        ('[model]\nname = "a"\nbase_ulr = "b"', 3, "model.base_url"),
        ('\n[modle]\nname = "a"', 2, "model.name"),
        ('[Model]\nName = "a"', 1, "model.name"),
        ("[model]\nport = 1", 2, "http.port"),
        ('api-key = "a"', 1, "model.api_key"),
        ("\nlimits.max_round = 1", 2, "limits.max_rounds"),
        ("\nlimits = { max_round = 1 }", 2, "limits.max_rounds"),
        ('[mcp."a.b"]\n# comand = 1\ncomand = "a"', 3, "mcp.NAME.command"),
        ('[model]\nbase_url = "http://x.local.lan"\nname = "a"\n[local]\nname = "b"', 5, "model.name"),
        ('[model]\napi_key_command = """\n[http]\nnme = 1\n"""\nnme = "a"', 6, "model.name"),
    ],
)
def test_an_unknown_key_is_refused_with_its_line_and_the_nearest_one(read, toml, line, meant):
    refusal = read.refusal(toml)
    assert f"config.toml, line {line})" in refusal
    assert f"Did you mean {meant}?" in refusal


@pytest.mark.parametrize("name", ["PERDURE_LIMITS_MAX_ROUND", "PERDURE_LIMIT_MAX_ROUNDS"])
def test_a_misspelt_variable_is_refused_with_the_nearest_one(read, name):
    assert "Did you mean PERDURE_LIMITS_MAX_ROUNDS?" in read.refusal(**{name: "3"})


def test_a_number_too_long_for_python_to_read_is_refused(read):
    assert "not valid TOML" in read.refusal(f"[limits]\nmax_rounds = {'9' * 5000}")


def test_variables_that_are_no_settings_are_left_alone(read):
    names = ("HOME", "OWNED_BY", "GUEST_OF", "MACHINE", "MCP_SERVER", "PORT", "SERVICE_HOST")
    assert read(**{f"PERDURE_{name}": "x" for name in names}) == Settings()


@pytest.mark.parametrize(
    ("toml", "cause"),
    [
        ("[http]\nport = 70000", "from 0 to 65535"),
        ("[limits]\nmax_rounds = 0", "above 0"),
        ("[limits]\nmax_rounds = 1.5", "a whole number"),
        ("[limits]\nday_usd = nan", "a number"),
        ('[tools]\napproval = "never"', "one of allow, auto, ask"),
        ('[machine]\nnetwork = "maybe"', "true or false"),
        ('[local]\npath = "a\\u0000"', "text"),
        ("[machine]\nnetwork = True", "lower case"),
        ("[model]\nname = “a”", "straight quotes"),
        ('[model]\nname\xa0= "a"', "no-break space"),
        ('[model]\nname = "a', "not valid TOML"),
        ("[model]\n[model]", "only once"),
        ("[http]\n[modle]", "Did you mean [model]?"),
        ('[model]\nfallback = ["b"]', "no [models.b]"),
        ('[model]\nbase_url = "ftp://h"', "https://host/v1"),
    ],
)
def test_a_bad_value_is_refused_with_its_line_and_the_cause(read, toml, cause):
    refusal = read.refusal(toml)
    assert "line 2" in refusal
    assert cause in refusal


@pytest.mark.parametrize(
    "toml",
    ['[model]\napi_key = ["hunter2"]', '[model]\nbase_url = "ftp://me:hunter2@h"', '[mcp.a]\nenv = "TOKEN=hunter2"'],
)
def test_a_refusal_quotes_no_secret(read, toml):
    assert "hunter2" not in read.refusal(toml)


def test_an_mcp_server_needs_a_command_or_a_url_and_not_both(read):
    assert "either command or url" in read.refusal('[mcp.a]\nargs = ["x"]')
    assert "either command or url" in read.refusal('[mcp.a]\ncommand = "x"\nurl = "http://h"')


def test_a_file_that_cannot_be_read_is_not_taken_for_a_missing_one(read):
    assert "over 1 MiB" in read.refusal("#" * (config.MAX_CONFIG_BYTES + 1))
    read.home.config.unlink()
    read.home.config.symlink_to("nowhere")
    with pytest.raises(PerdureError, match="link to a file that is missing"):
        config.load(read.home, {})


def test_the_secrets_are_keys_tokens_and_the_passwords_in_urls(read):
    found = read(
        '[model]\napi_key = "k"\nbase_url = "http://me:p%40ss@h/v1?key=q&x=1"\n[http]\ntoken = "t"\n'
        '[mcp.a]\nurl = "http://h"\nheaders = { Authorization = "Bearer b", Accept = "text" }'
    )
    assert set(config.secrets(found, read.home)) == {"k", "p%40ss", "p@ss", "q", "t", "b"}


def test_the_secrets_include_key_files_and_the_generated_token_where_they_can_be_read(read):
    (read.home.root / "a").write_bytes(b'\xef\xbb\xbf# mine\r\n "from-a-file" \r\nnotes')
    (read.home.root / "http.token").write_text("generated\n")
    os.mkfifo(read.home.root / "pipe")
    found = read("".join(f'[models.{name}]\napi_key_file = "{name}"\n' for name in ("a", "pipe", "missing")))
    assert config.secrets(found, read.home) == ["from-a-file", "generated"]
    assert config.written_secrets(found) == []


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(
    st.sampled_from([name for name, _, _ in EVERY_KEY]),
    st.text() | st.sampled_from(["[[1]]", "[" * 5000, "{}", "null", "1e999", "'", "http://[", "\udcff", "~nobody/"]),
)
def test_any_text_in_a_variable_is_a_value_that_workers_can_be_sent_or_a_refusal(read, name, text):
    with suppress(PerdureError):
        found = read(**{variable(name): text})
        assert msgspec.json.decode(msgspec.json.encode(found), type=Settings) == found
