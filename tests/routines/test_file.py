"""A routine's file, as Perdure writes it and as people save it."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perdure.protocol.errors import PerdureError
from perdure.protocol.paths import Home
from perdure.protocol.routines.routine import Routine
from perdure.protocol.store import routine_file

PLAIN = 'prompt = "Prüfe den Build."\ncron = "30 2 * * *"\nworkspace = "/work"\n'


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("home"))
    home.routines.mkdir()
    return home


def read(home, data):
    (home.routines / "job.toml").write_bytes(data if isinstance(data, bytes) else data.encode())
    return routine_file.read(home, "job")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(home, encoding, newline):
    expected = Routine(prompt="Prüfe den Build.", cron="30 2 * * *", workspace="/work")
    assert read(home, PLAIN.replace("\n", newline).encode(encoding)) == expected


def test_values_are_taken_as_people_write_them(home, monkeypatch):
    monkeypatch.setenv("HOME", "/users/me")
    routine = read(home, 'prompt = """\nGo.\n"""\nat = 2027-03-09 14:30:00\nworkspace = "~/shop"\nmax_usd = "2"')
    assert routine == Routine(prompt="Go.", at="2027-03-09T14:30:00", workspace="/users/me/shop", max_usd=2)
    hook = read(home, 'prompt = "Go."\nwebhook = "yes"\nevents = "issues, push"\nsession = "ci"')
    assert (hook.webhook, hook.events) == (True, ("issues", "push"))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "has no prompt"),
        ('prompt = "Go."\nworkspace = "/w"', "nothing that starts it"),
        ('prompt = "Go."\ncron = "@daily"', "has no workspace"),
        (PLAIN.replace("/work", "."), "would be Perdure's home"),
        (PLAIN + 'every = "1h"', "has cron and every"),
        (PLAIN + "max_token = 5", "max_token (line 4) is not a key of a routine.\nDid you mean max_tokens?"),
        (PLAIN + 'timezone = "UTC"', "Did you mean tz?"),
        (PLAIN + "enabled = false", "perdure routine pause"),
        ("[routine]\n" + PLAIN, "Remove that [heading]"),
        (PLAIN + '[environment]\nPATH = "/bin"\nmax_usd = 2', "max_usd stands under [environment]"),
        (PLAIN + "max_tokens = -1", "max_tokens (line 4) must be a whole number from 0 up"),
        (PLAIN + "max_tokens = 0x" + "f" * 4000, "its value is not"),
        (PLAIN + "until" + ".a" * 3000 + " = 1", "must be text"),
        (PLAIN.replace("30 2", "30 25"), "cron (line 2): The cron line"),
        (PLAIN + "max_usd = nan", "must be a number"),
        (PLAIN + 'approval = "never"', "must be one of allow, auto, ask"),
        (PLAIN + 'deny = ["rm -rf"]', "deny (line 4) has 'rm -rf'"),
        (PLAIN + 'events = ["push"]', "only for a webhook"),
        (PLAIN + 'session = "../a"', "not a valid session id"),
        (PLAIN + "until = “make test”", "left double quotation mark"),
        (PLAIN + "#" * (1 << 20), "over 1 MiB"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_mistake_is_named_with_its_file(home, text, words):
    with pytest.raises(PerdureError) as raised:
        read(home, text)
    assert words in str(raised.value.problem) and "job.toml" in raised.value.problem.message


def test_what_is_no_plain_file_is_refused_and_not_waited_for(home):
    os.mkfifo(home.routines / "pipe.toml")
    (home.routines / "folder.toml").mkdir()
    (home.routines / "link.toml").symlink_to("gone")
    for name in ("pipe", "folder", "link"):
        with pytest.raises(PerdureError, match=rf"{name}\.toml"):
            routine_file.read(home, name)
    assert routine_file.read(home, "absent") is None


def test_a_file_with_a_wrong_name_is_noticed_and_an_editors_copy_is_not(tmp_path):
    home = Home(tmp_path)
    home.routines.mkdir()
    for name in ("a.toml", "my job.toml", "b.TOML", "c.toml.txt", "a.toml~", ".#a.toml", "a.toml.bak", "a.secret"):
        (home.routines / name).touch()
    assert (routine_file.names(home), routine_file.misnamed(home)) == (["a"], ["b.TOML", "c.toml.txt", "my job.toml"])


TEXTS = st.text(st.characters(codec="utf-8", exclude_characters="\0\r"), min_size=1).map(str.strip).filter(bool)


@given(TEXTS, TEXTS, st.dictionaries(st.from_regex("[A-Z_]{1,8}", fullmatch=True), TEXTS, max_size=3))
def test_what_is_written_reads_back_the_same(home, prompt, until, environment):
    workspace = str(home.root / "workspaces" / "w")
    routine = Routine(prompt, webhook=True, until=until, workspace=workspace, max_tokens=0, environment=environment)
    written = routine_file.render(home, "job", routine)
    assert read(home, written) == routine
    assert str(home.root).encode() not in written


@given(st.binary() | st.text().map(lambda text: (PLAIN + text).encode(errors="ignore")))
def test_any_bytes_are_a_routine_or_a_clear_error(home, data):
    try:
        assert read(home, data).prompt
    except PerdureError as error:
        assert error.problem.type == "invalid_routine"
