import json

import pytest
from markdown_it import MarkdownIt

from perdure.protocol.errors import Problem
from perdure.protocol.session import records as r

from .logs import Written, contents, read


def test_the_transcript_spans_segments_and_keeps_partials_and_errors(home):
    log = Written(home).turn("one", "first").roll()
    log.ask("two", speaker="Ada")
    log.add(r.Partial(request=log.add(r.Request(model="m")), text="half"))
    log.add(r.End(outcome="failed", problem=Problem("provider", "It broke.", "Try again.")))
    shown = json.loads(read(home, "sessions", "show", "a", "--json").stdout)
    assert [(m["role"], m["content"], m["turn"], m["partial"]) for m in shown["messages"]] == [
        ("user", "one", 1, False),
        ("assistant", "first", 1, False),
        ("user", "two", 2, False),
        ("assistant", "half", 2, True),
        ("error", "It broke.\nTry again.", 2, False),
    ]
    assert (shown["turns"], shown["revision"]) == (2, log.state.revision("a"))
    assert (shown["usage"]["total_tokens"], shown["usage"]["unreported_rounds"]) == (12, 1)
    assert json.loads(read(home, "sessions", "export", "a", "--json").stdout) == shown
    text = read(home, "sessions", "show", "a").stdout
    assert all(part in text for part in ("user (Ada)", "assistant (partial)", "1 unreported round"))


def test_a_long_result_is_abridged_unless_asked_for(home):
    log = Written(home)
    log.ask()
    log.call("run", text="".join(f"line {n}\n" for n in range(100)))
    assert "line 99" not in read(home, "sessions", "show", "a").stdout
    assert "line 99" in read(home, "sessions", "show", "a", "--full").stdout


@pytest.mark.parametrize("command", [["list"], ["show", "a"], ["show", "a", "--full"], ["report", "a"]])
def test_stored_text_cannot_drive_the_terminal_or_forge_a_line(home, command):
    hostile = "x\x1b]0;title\x07\x9b2J\r\nforged"
    log = Written(home, title=hostile, chat=hostile, workspace=hostile)
    log.ask(hostile, speaker=hostile)
    log.call(hostile, hostile, said=hostile, text=hostile, plan=[r.Task(hostile, "completed")])
    text = read(home, "sessions", *command).stdout
    assert "\\x1b" in text and not set(text) & set("\x1b\x07\x9b\r") and "\nforged" not in text


def test_a_damaged_log_is_shown_with_a_warning_and_left_alone(home):
    log = Written(home).turn("one", "lost").turn("two", "kept")
    log.path.write_bytes(log.path.read_bytes().replace(b"lost", b"l0st") + b'{"torn')
    before = contents(home.root)
    shown = read(home, "sessions", "show", "a")
    assert "kept" in shown.stdout and "sessions verify a" in shown.stderr
    assert "calls may be missing" in read(home, "sessions", "report", "a").stdout
    assert contents(home.root) == before


def test_no_message_can_break_out_of_its_place_in_markdown(home, tmp_path):
    log = Written(home).turn("<script>x</script> and `a<b`", "**Code:**\n```\nif a<b: # never closed")
    log.ask()
    log.call("run", text="```\n## Turn 9")
    read(home, "sessions", "export", "a", "-o", tmp_path / "a.md")
    html = MarkdownIt().render((tmp_path / "a.md").read_text())
    assert "<script>" not in html and "<h2>Turn 2</h2>" in html and "<h2>Turn 9" not in html
    assert all(part in html for part in ("<strong>Code:</strong>", "<code>a&lt;b</code>", "if a&lt;b:"))


def test_the_revision_is_the_loops_even_when_an_earlier_segment_is_damaged(home):
    log = Written(home).turn("one", "lost").roll().turn()
    (first := log.folder / "0.jsonl").write_bytes(first.read_bytes().replace(b"lost", b"l0st"))
    assert json.loads(read(home, "sessions", "show", "a", "--json").stdout)["revision"] == log.state.revision("a")
