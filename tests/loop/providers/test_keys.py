"""Keys from a file or a command."""

import asyncio
import os

import pytest

from perdure.protocol import settings
from perdure.protocol.settings.redact import PLACEHOLDER
from perdure.workers.loop.model.interface import ModelError
from perdure.workers.loop.model.providers.keys import Key
from tests.loop.providers.wire import attempt, http, model_at, ok, on_a_loop, once, serving

KEY = "key-0123456789"


@pytest.mark.parametrize(
    "saved",
    [
        KEY.encode(),
        f"\n {KEY} \r\n".encode("utf-8-sig"),
        f"{KEY}\r\n".encode("utf-16"),
        f'# mine\n"{KEY}"\nnote'.encode(),
    ],
)
@on_a_loop
async def test_a_key_file_is_read_however_it_was_saved(tmp_path, saved):
    (tmp_path / "key").write_bytes(saved)
    assert await Key(settings.Model(api_key_file=str(tmp_path / "key")), {}).get() == KEY


@on_a_loop
async def test_a_command_runs_once_for_many_requests_and_again_when_its_key_is_forgotten(tmp_path):
    command = f"echo >> '{tmp_path}/runs'; echo key-$(wc -l < '{tmp_path}/runs')"
    async with serving(ok()) as peer, model_at(peer.url, os.environ, api_key_command=command) as model:
        await asyncio.gather(*(attempt(model) for _ in range(3)))
        model.forget_key()
        await attempt(model)
    assert [request.headers["authorization"] for request in peer.requests] == ["Bearer key-1"] * 3 + ["Bearer key-2"]
    assert model.secrets == ("key-1", "key-2")


@pytest.mark.parametrize(
    ("setting", "value", "reason"),
    [
        ("api_key_file", "missing", "No such file"),
        ("api_key_file", "empty", "empty"),
        ("api_key_file", "huge", "over 16 KiB"),
        ("api_key_command", f"echo {KEY}; echo locked >&2; exit 3", "status 3: locked"),
        ("api_key", f"{KEY}\r\nHost: other", "characters"),
        ("api_key", f"\u201c{KEY}\u201d", "characters"),
    ],
)
@on_a_loop
async def test_a_key_that_cannot_be_had_names_its_setting_and_not_itself(tmp_path, setting, value, reason):
    (tmp_path / "empty").write_text("\n")
    (tmp_path / "huge").write_text(KEY * 10_000)
    value = str(tmp_path / value) if setting == "api_key_file" else value
    error = await once(ok(), **{setting: value})
    assert (error.cause, error.reached) == ("auth", "refused")
    assert setting in error.problem.message and reason in error.problem.message and KEY not in str(error.problem)


@on_a_loop
async def test_a_command_that_hangs_is_ended_with_its_children(tmp_path):
    os.mkfifo(held := tmp_path / "held")
    key = Key(settings.Model(api_key_command=f"sleep 600 > '{held}' & wait"), os.environ, command_s=1)
    closed = asyncio.create_task(asyncio.to_thread(held.read_bytes))  # once the child is gone
    with pytest.raises(ModelError) as caught:
        await key.get()
    assert "took over 1 s" in caught.value.problem.message and await closed == b""


@on_a_loop
async def test_a_key_that_the_server_quotes_is_masked():
    error = await once(http(401, {"error": f"Incorrect API key provided: {KEY}."}), api_key=KEY)
    assert error.problem.message.endswith(f"Incorrect API key provided: {PLACEHOLDER}.")
