"""`@path` in the chat."""

import pytest

from perdure.cli.chat.mentions import completions, read_mentions
from tests.rig import Hold, says, wait_for
from tests.rig.pictures import picture, pictures_in

from .test_chat import chat, said


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "src").mkdir()
    for name in ("a.py", "my notes.txt", "copy (1)", "src/main.py", "Makefile", ".hidden"):
        (tmp_path / name).write_text(name)
    monkeypatch.setenv("HOME", str(tmp_path / "src"))
    return str(tmp_path)


@pytest.mark.parametrize(
    ("typed", "names"),
    [
        ("See @a.py, (@src/main.py). And @./a.py?", ["a.py", "src/main.py"]),
        ("@a.py's name,@Makefile,@~/main.py:12", ["a.py", "Makefile", "~/main.py"]),
        (r"@my\ notes.txt @copy\ (1).", ["my notes.txt", "copy (1)"]),
        ("""@"my notes.txt"! @'copy (1)'""", ["my notes.txt", "copy (1)"]),
        ("ann@a.py `@a.py` @ann.lee @ 5 @scope/package '@/lib/x'", []),
        ("@@ -1 +1 @@\n @dataclass\n+@a.py\n @app.get('/')\n @pytest.mark.slow @\0", []),
    ],
)
def test_only_what_names_a_file_is_attached_and_the_rest_is_text(folder, typed, names):
    files, notes = read_mentions(typed, folder)
    assert (list(files), notes) == (names, [])


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("@src/mian.py.", "Did you mean src/main.py?"),
        ("@makefile", "Did you mean Makefile?"),
        ("@report.csv", "no file report.csv"),
        ("@src/LICENSE", "no file src/LICENSE"),
        ('@"old things"', "no file old things"),
        ("@src", "is a folder"),
    ],
)
def test_what_was_meant_as_a_file_and_is_none_gets_a_note(folder, typed, words):
    files, (note,) = read_mentions(typed, folder)
    assert not files and words in note


def test_a_completion_is_written_so_that_it_is_read_back(folder):
    def offered(typed):
        return [typed[: len(typed) - replaced] + path for path, replaced in completions(typed, folder)]

    assert offered("see @") == ["see @Makefile", "see @a.py", r"see @copy\ (1)", r"see @my\ notes.txt", "see @src/"]
    assert offered('@"my n') == ['@"my notes.txt"'] and offered("@~/m") == ["@~/main.py"]
    assert offered("ann@") == offered("@a.py ") == offered("@gone/") == []


def test_a_prompt_a_steer_and_a_queued_prompt_take_files_from_the_sessions_workspace(stack, model):
    (elsewhere := stack.root / "elsewhere").mkdir()
    (elsewhere / "my notes.txt").write_text("the quota table")
    (elsewhere / "shot.png").write_bytes(picture())
    (elsewhere / "paper.pdf").write_bytes(b"%PDF-1.7")
    model.script(says("ok"), says("Working", hold := Hold()), says("Done."))
    stack.cli("run", "-s", "a", "hello", cwd=elsewhere)
    with chat(stack, "-s", "a") as terminal:
        terminal.type("@paper.pdf\rread @my\t")
        terminal.see("it is a PDF")
        terminal.see(r"> read @my\ notes.txt")
        terminal.type("\rand @shot.png @gone.txt\r/queue then @shot.png\r")
        for words in ("[file: my notes.txt]", "+ and @shot.png @gone.txt [image]", "then @shot.png [image]"):
            terminal.see(words)
        terminal.see("There is no file gone.txt")
        hold.release()
        wait_for(lambda: len(stack.records(kind="end")) == 3)
    assert said(stack, "user") == ["hello", r"read @my\ notes.txt", "then @shot.png"]
    assert b"the quota table" in model.bodies[1] and len(pictures_in(model.bodies[-1])) == 2
    told = stack.cli("chat", "-s", "a", input=b"again @'my notes.txt' @gone.txt\n").stderr
    assert "Attached my notes.txt." in told and "no file gone.txt" in told and "quota" in model.last_text()
