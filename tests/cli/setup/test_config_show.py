import pytest

from perdure.protocol.settings.redact import conceal, conceal_arguments

SECRETS = """
[models.b]
base_url = "https://me:hunter1@h/v1?api-key=hunter2"
api_key_command = "echo sk-hunter3aaaaaaaaaaaaaaaaaaaa"
[mcp.a]
command = "x"
args = ["--token", "hunter4", "postgres://me:hunter5@db/x", "-v"]
env = { ANYTHING = "hunter6" }
[honcho]
api_key = "hunter7"
"""


def test_each_value_is_shown_with_its_source(stack):
    stack.configure('\n[limits]\nmax_rounds = 7\n[local]\nfile = "\\u001b[2J\\u009b"')
    shown = stack.json("config", "show")
    assert shown["settings"]["limits.max_rounds"] == {"value": 7, "source": f"{stack.home.config}, line 3"}
    assert shown["settings"]["model.name"] == {"value": "scripted", "source": "PERDURE_MODEL_NAME"}
    assert shown["settings"]["http.port"] == {"value": 0, "source": "default"}
    assert shown["stack"] is None
    text = stack.cli("config", "show", "--changed").stdout
    assert "limits.max_rounds = 7 # config.toml, line 3" in [" ".join(line.split()) for line in text.splitlines()]
    assert "http.port" not in text
    assert text.replace("\n", "").isprintable()


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_no_secret_is_shown(stack, options):
    stack.configure(SECRETS)
    stack.set(model_api_key="hunter8")
    text = stack.cli("config", "show", *options).stdout
    assert "hunter" not in text
    assert all(kept in text for kept in ("@h/v1?api-key=", "ANYTHING", "--token", '"-v"'))


def test_it_says_where_the_running_stack_differs(stack):
    stack.client()
    stack.set(limits_max_rounds=3)
    assert stack.json("config", "show")["stack"] == {"differs": ["limits.max_rounds"]}
    marked = [line for line in stack.cli("config", "show").stdout.splitlines() if "stack differs" in line]
    assert [line.split()[0] for line in marked] == ["limits.max_rounds"]


@pytest.mark.parametrize(
    "text",
    [
        "https://hunter@h",
        "http://me:a/hunter@x@h/",
        "me:hunter@h",
        "http://h?sig=hunter",
        "Authorization: Bearer hunter",
    ],
)
def test_credentials_are_concealed_however_they_are_written(text):
    assert "hunter" not in conceal(text)


def test_what_is_no_secret_is_not_concealed():
    plain = ["-y", "@modelcontextprotocol/server-everything@1.2", "pass show openai", 'echo "${MY_KEY:?is not set}"']
    assert conceal_arguments(plain) == plain
