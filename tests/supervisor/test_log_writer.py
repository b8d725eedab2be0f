import resource
import shutil

import pytest

from perdure.protocol.messages.remarks import Remark
from perdure.protocol.paths import Home
from perdure.protocol.settings import Logs, Model, Settings
from perdure.protocol.store import process_log
from perdure.supervisor.log_writer import LogWriter


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path)


@pytest.fixture
def log_writer(home):
    return LogWriter(home, Settings(), None)


def texts(home):
    return [line.text for line in process_log.read(home)]


def test_new_bounds_hold_at_once_and_every_file_is_private(home, log_writer):
    log_writer.say("info", "first")
    log_writer.configure(Settings(logs=Logs(max_bytes=1, keep=2)))
    for text in ("a", "100%s", "日本", "d"):
        log_writer.say("info", text)
    assert texts(home) == ["100%s", "日本", "d"]
    modes = {path.name: path.stat().st_mode & 0o777 for path in home.logs.iterdir()}
    assert modes == dict.fromkeys(["perdure.jsonl", "perdure.jsonl.1", "perdure.jsonl.2"], 0o600)


def test_a_torn_last_line_spoils_no_other(home, log_writer):
    home.logs.mkdir()
    process_log.path(home).write_bytes(b'{"time":1,"text":"\xe6')
    log_writer.say("info", "whole")
    assert texts(home) == ["whole"]


def test_a_deleted_log_is_made_again(home, log_writer):
    log_writer.say("info", "before")
    shutil.rmtree(home.logs)
    log_writer.say("info", "after")
    assert texts(home) == ["after"]


def test_a_log_that_cannot_be_opened_stops_nothing(home, log_writer, capsys):
    home.logs.touch()
    log_writer.say("info", "lost")
    home.logs.unlink()
    log_writer.say("info", "kept")
    assert texts(home) == ["kept"] and not capsys.readouterr().err


def test_a_write_that_runs_out_of_room_loses_only_its_own_line(home, log_writer):
    log_writer.say("info", "before")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (process_log.path(home).stat().st_size + 10, limits[1]))
    try:
        log_writer.say("info", "torn")
        log_writer.say("info", "lost")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    log_writer.say("info", "after")
    assert texts(home) == ["before", "after"]


def test_a_traceback_is_an_error_from_its_heading_to_its_exception(home, log_writer):
    printed = ["before", "Traceback (most recent call last):", '  File "a.py"', "KeyError: 'a'"]
    for line in printed:
        log_writer.collect("loop", 7, line.encode())
    assert log_writer.last_words("loop", 7) == "KeyError: 'a'" and log_writer.last_words("loop", 8) == ""
    log_writer.collect("loop", 7, b"after")
    assert [line.level for line in process_log.read(home)] == ["info", "error", "error", "error", "info"]


def test_events_are_never_collapsed_and_their_fields_are_masked(home, log_writer):
    log_writer.configure(Settings(model=Model(api_key=(key := "sk-5f3a9c0e71b2"))))
    for _ in range(2):
        log_writer.tell(Remark("info", "run", event="call_ended", fields={"subject": f"curl {key}"}))
    assert [line.fields for line in process_log.read(home)] == [{"subject": "curl [secret masked by Perdure]"}] * 2
