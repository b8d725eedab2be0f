import json
import os
from itertools import product

import pytest

from perdure.protocol.errors import PerdureError

# In order: each family's prefix, its provider, and where its key goes when it has no URL.
FAMILIES = (
    ("PERDURE_MODEL", "openai", "https://api.openai.com/v1"),
    ("OPENAI_COMPAT", "openai", None),
    ("OPENAI", "openai", "https://api.openai.com/v1"),
    ("ANTHROPIC", "anthropic", "https://api.anthropic.com/v1"),
)


def test_the_first_family_with_a_url_or_key_wins_whole_so_a_key_goes_only_to_its_own_url(read):
    names = [f"{prefix}_{end}" for prefix, _, _ in FAMILIES for end in ("BASE_URL", "API_KEY")]
    for chosen in list(product((True, False), repeat=len(names)))[:-1]:
        given = [name for name, on in zip(names, chosen, strict=True) if on]
        environ = {name: f"http://{name.lower()}/v1" if name.endswith("URL") else name for name in given}
        prefix, provider, usual = FAMILIES[names.index(given[0]) // 2]
        url, key = environ.get(f"{prefix}_BASE_URL", usual), environ.get(f"{prefix}_API_KEY", "")
        if url is None:
            with pytest.raises(PerdureError, match="nowhere to go"):
                read(**environ)
        else:
            model = read(**environ).model
            assert (model.provider, model.base_url, model.api_key) == (provider, url, key), given


def test_with_no_family_the_provider_is_local(read):
    assert read(OPENAI_API_KEY=" ", OPENAI_COMPAT_MODEL="m").model.provider == "local"


@pytest.mark.parametrize("line", ['base_url = "http://h"', 'api_key_file = "k"', 'api_key_command = "c"'])
def test_a_server_in_the_file_gets_no_key_from_another_family(read, line):
    assert read(f"[model]\n{line}", OPENAI_API_KEY="k").model.api_key == ""


def test_a_provider_that_is_named_takes_only_a_family_of_its_own(read):
    both = {"OPENAI_API_KEY": "o", "ANTHROPIC_API_KEY": "a"}
    assert read('[model]\nprovider = "anthropic"', **both).model.api_key == "a"
    assert read('[model]\nprovider = "anthropic"', OPENAI_API_KEY="o").model.api_key == ""
    assert read('[model]\nprovider = "local"', **both).model.provider == "local"


def test_a_named_model_does_not_inherit_the_main_one_s_key(read):
    found = read('[model]\napi_key = "k"\n[models.b]\nbase_url = "http://b"', OPENAI_API_KEY="o")
    assert found.models["b"].api_key == ""


def test_a_compatible_server_is_asked_nothing_but_completions_and_the_sources_say_why(read):
    found, sources = read.explain(OPENAI_COMPAT_BASE_URL="http://h", OPENAI_COMPAT_MODEL="m")
    assert (found.model.name, found.model.probe) == ("m", False)
    assert sources["model.probe"] == sources["model.provider"] == "implied by OPENAI_COMPAT_BASE_URL"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("https://h", "https://h/v1"),
        (" https://h/v1/ ", "https://h/v1"),
        ("https://h/api/", "https://h/api/v1"),
        ("https://h/v1/chat/completions", "https://h/v1"),
        ("https://h/v1/messages/", "https://h/v1"),
        ("https://h/v1beta/openai/", "https://h/v1beta/openai"),
        ("https://me:pw@h:8/?v=1", "https://me:pw@h:8/v1?v=1"),
        ("localhost:11434", "http://localhost:11434/v1"),
        ("unix:///a b/c.sock", "unix:///a b/c.sock"),
        ("unix://~/c.sock", f"unix://{os.path.expanduser('~')}/c.sock"),
    ],
)
def test_a_url_is_taken_as_people_paste_it(read, typed, meant):
    assert read(OPENAI_BASE_URL=typed).model.base_url == meant
    assert read(f'[model]\nbase_url = "{meant}"').model.base_url == meant


@pytest.mark.parametrize("typed", ["h.example/v1", "http://", "http://h:port", "http://a b", "unix://relative"])
def test_a_url_that_cannot_be_used_is_refused_with_its_source(read, typed):
    assert "(OPENAI_BASE_URL) cannot be used" in read.refusal(OPENAI_BASE_URL=typed)


AZURE, DATED = "https://r.openai.azure.com", "?api-version=2025-04-01"


@pytest.mark.parametrize(
    ("typed", "more", "url", "api", "name"),
    [
        ("https://api.openai.com", "", "https://api.openai.com/v1", "responses", "gpt-6.1-terra"),
        ("https://eu.api.openai.com/v1", 'name = "n"', "https://eu.api.openai.com/v1", "responses", "n"),
        ("https://api.openai.com/v1", 'api = "chat"\nname = "n"', "https://api.openai.com/v1", "chat", "n"),
        ("https://h/v1/responses", "", "https://h/v1", "responses", "default"),
        (f"{AZURE}/", 'name = "d"', f"{AZURE}/openai/v1", "chat", "d"),
        (f"{AZURE}/openai/v1/responses", 'name = "d"', f"{AZURE}/openai/v1", "responses", "d"),
        (
            f"{AZURE}/openai/deployments/d/chat/completions{DATED}",
            "",
            f"{AZURE}/openai/deployments/d{DATED}",
            "chat",
            "d",
        ),
        (f"{AZURE}/openai/deployments/d{DATED}", 'api = "responses"', f"{AZURE}/openai{DATED}", "responses", "d"),
        (f"{AZURE}/openai/responses{DATED}", 'name = "d"', f"{AZURE}/openai{DATED}", "responses", "d"),
        (f"{AZURE}{DATED}", 'name = "d"', f"{AZURE}/openai/deployments/d{DATED}", "chat", "d"),
        (f"https://h/models/chat/completions{DATED}", 'name = "d"', f"https://h/models{DATED}", "chat", "d"),
    ],
)
def test_the_url_tells_the_format_and_azures_are_taken_in_each_of_their_forms(read, typed, more, url, api, name):
    model = read(f'[model]\nbase_url = "{typed}"\n{more}').model
    assert (model.base_url, model.api, model.name) == (url, api, name)
    assert read(f'[model]\nbase_url = "{url}"\napi = "{api}"\nname = "{name}"').model == model


def test_a_gateways_token_goes_only_to_the_gateway(read):
    token = {"ANTHROPIC_AUTH_TOKEN": "t"}
    assert read(ANTHROPIC_BASE_URL="http://h", **token).model.headers == {"Authorization": "Bearer t"}
    assert read(ANTHROPIC_API_KEY="k", **token).model.headers == read(OPENAI_API_KEY="k", **token).model.headers == {}


def test_a_body_keeps_its_types_from_the_file_and_from_a_variable(read):
    body = {"top_p": 0.5, "a": {"b": [1, True]}}
    assert read("[model.body]\ntop_p = 0.5\na.b = [1, true]").model.body == body
    assert read(PERDURE_MODEL_BODY=json.dumps(body)).model.body == body


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('headers = {X-Key = "hush\\r\\nHost: h"}', "line break in X-Key"),
        ('headers = {X-Key = "hush\\u00e9"}', "not printable ASCII"),
        ('headers = {"X-Key: hush" = ""}', "no header can have"),
        ('headers = {Content-Length = "1"}', "sets Content-Length"),
        (f'headers = {{X-Key = "{"hush" * 9999}"}}', "over 8192"),
        ('headers = "X-Key: hush"', "a table of texts"),
        ("body = {stream = false}", "sets `stream`"),
        ("body = {store = true}", "keep none of it"),
        ("body = {max_tokens = 5}", "model.max_output_tokens"),
        ("body = {a = [inf]}", "cannot be sent as JSON"),
        ("body = {a = 2030-01-01}", "cannot be sent as JSON"),
        ("body = {a = 99999999999999999999}", "cannot be sent as JSON"),
        (f"body = {{a = {'[' * 99}{']' * 99}}}", "cannot be sent as JSON"),
        (f'body = {{a = "{"x" * 20_000}"}}', "over 16 KiB"),
        ("body = [1]", "a table"),
        ('provider = "anthropic"\napi = "responses"', "the provider is anthropic"),
    ],
    ids=lambda text: text[:40],
)
def test_a_header_or_field_that_cannot_be_sent_is_refused_with_its_place_and_no_secret(read, line, cause):
    refusal = read.refusal(f'[models.b]\nbase_url = "http://h"\n{line}')
    assert cause in refusal and "models.b." in refusal and ", line " in refusal and "hush" not in refusal


def test_a_sampling_setting_is_sent_to_the_body(read):
    assert "Did you mean model.body.temperature?" in read.refusal("[model]\ntemperature = 0.2")
