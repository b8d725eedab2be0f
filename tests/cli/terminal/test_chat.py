import re
import subprocess

from tests.rig import Hold, calls, fails, says, text_of, wait_for

from .terminal import HOSTILE, Terminal

CTRL_C, CTRL_D, UP = "\x03", "\x04", "\x1b[A"


def chat(stack, *args, **options):
    terminal = Terminal(stack, "chat", *args, **options)
    terminal.see("keys.")
    return terminal


def said(stack, kind, session="a"):
    return [record["content"] for record in stack.records(session, kind)]


def test_a_reply_streams_is_steered_and_is_counted_in_the_footer(stack, model):
    stack.set(model_context_tokens=100_000)
    model.script(says("Some **bold** words", hold := Hold(), " and more."), says("Noted.", usage=(25_000, 5)))
    with chat(stack, "-s", "a") as terminal:
        terminal.type("first\\\rsecond\r")
        terminal.see("Some bold words")
        terminal.type("be brief\r")
        terminal.see("+ be brief")
        hold.release()
        terminal.see("Noted.")
        terminal.see("turn 1 · context 25% of 100k · cost unknown")
        terminal.type(CTRL_D)
        assert terminal.finish().count("Some bold words and more.") == 1
    assert said(stack, "user") == ["first\nsecond"] and "be brief" in model.last_text()


def test_ctrl_c_cancels_the_turn_and_the_chat_goes_on_after_that_or_a_failure(stack, model):
    model.script(says("Well", hold := Hold()), fails(400, "not today"), says("Here I am."))
    with chat(stack, "-s", "a") as terminal:
        terminal.type("one\r")
        terminal.see("Well")
        terminal.type(CTRL_C + "two\r")
        terminal.see("not today")
        terminal.type("\x1b[200~three\rpasted\x1b[201~\r")
        terminal.see("Here I am.")
        terminal.type("/quit\r")
        assert "The turn was cancelled." in terminal.finish()
    hold.release()
    wait_for(lambda: len(stack.records(kind="end")) == 3)
    assert [end["outcome"] for end in stack.records(kind="end")] == ["cancelled", "failed", "done"]
    assert said(stack, "user") == ["one", "two", "three\npasted"]


def test_a_turn_outlives_a_detach_and_continue_comes_back_to_it_with_its_history(stack, model):
    model.script(says("Earlier answer."), says("Half", hold := Hold(), " and whole."))
    stack.run("earlier question")
    with chat(stack, "-s", "a") as terminal:
        terminal.type("long job\r" + CTRL_D)
        assert "perdure chat -s a" in terminal.finish()
    with chat(stack, "--continue", columns=40) as terminal:
        terminal.see("Half")
        hold.release()
        terminal.see("Half and whole.")
        terminal.type(UP + UP)
        terminal.see("> earlier question", times=2)
        assert re.search(r"(?s)> earlier question.*Earlier answer\..*> long job.*Half", terminal.text)
    assert len(model.requests) == 2


def test_each_kill_is_one_quiet_line_and_no_word_is_lost_or_repeated(stack, model):
    model.script(says("Before, ", hold := Hold(), "after."))
    with chat(stack, "-s", "a") as terminal:
        terminal.type("go\r")
        terminal.see("Before,")
        for victim, line in [("loop", "The loop worker"), ("vm", "The vm worker"), ("all", "The stack")]:
            stack.kill(victim)
            terminal.see(f"· {line} restarted.")
        hold.release()
        terminal.see("Before, after.")
        stack.cli("down")
        text = terminal.finish(code=1)
    assert text.count("Before") == 1 and text.count("restarted") == 3 and "`perdure down`" in text


def test_a_question_shows_the_whole_command_and_only_a_line_begun_under_it_answers(stack, model):
    stack.set(tools_approval="ask")
    command = "echo " + "x" * 300 + "\n" * 40 + "touch made"
    model.script(calls("run", {"command": command}, hold := Hold()), says("Done."))
    with chat(stack, "-s", "a", columns=60) as terminal:
        terminal.type("go\r")
        hold.wait_until_reached()
        terminal.type("y")
        terminal.see("> y")
        hold.release()
        terminal.see("scroll up")
        assert "x" * 300 in re.sub(r"\n  ┆ ", "", terminal.text) and "│ touch made" in terminal.text
        terminal.type("\r")
        terminal.see("typed before this question")
        terminal.type("\ryes, but carefully\r")
        terminal.see("+ yes, but carefully")
        assert not stack.records(kind="answer")
        terminal.type("y\r")
        terminal.see("Done.")
    assert (stack.workspace / "made").exists()


def test_an_edit_is_asked_as_a_diff_also_after_coming_back_and_a_second_y_does_not_answer_the_next(stack, model):
    stack.set(tools_approval="ask")
    (path := stack.workspace / "f.txt").write_text("keep\nold line\n")
    edit = calls("edit_file", {"path": "f.txt", "old": "old line", "new": "new line"})
    model.script(edit, calls("write_file", {"path": "f.txt", "content": "gone"}), says("Done."))
    with chat(stack, "-s", "a") as terminal:
        terminal.type("go\r")
        terminal.see("Allow?")
        terminal.type(CTRL_D)
        assert "waits for permission" in terminal.finish()
    with chat(stack, "-s", "a") as terminal:
        terminal.see("Allow?")
        assert "│ -old line\n  │ +new line" in terminal.text
        terminal.type("y\ry\r")
        terminal.see("│ -keep\n  │ -new line\n  │ +gone")
        terminal.see("for `write_file f.txt`")
        terminal.type("no, keep the first line\r")
        terminal.see("✗ denied")
        terminal.see("Done.")
    assert path.read_text() == "keep\nnew line\n" and model.last_text().endswith("reason: keep the first line")


def test_always_shows_its_rule_first_and_can_be_listed_and_taken_back_and_yes_answers_no_ask_rule(stack, model):
    stack.set(tools_approval="ask", tools_ask="run touch *")
    model.script(
        calls("run", {"command": "mkdir a"}), says("Made."), calls("run", {"command": "touch b"}), says("Done.")
    )
    with chat(stack, "-s", "a") as terminal:
        terminal.type("go\r")
        terminal.see("for `run mkdir *`")
        terminal.type("a\r")
        terminal.see("Made.")
        terminal.type("/rules\r")
        terminal.see("always  run mkdir *")
        terminal.type("/forget run mkdir *\r")
        terminal.see("Taken back.")
    with chat(stack, "-s", "a", "--yes") as terminal:
        terminal.type("go\r")
        terminal.see("Allow?")
        assert "[a]lways" not in terminal.text and stack.state().standing == {}


def test_slash_commands_change_the_session_and_never_reach_the_model(stack, model):
    stack.configure(f'[models.small]\nbase_url = "{model.url}"\nname = "tiny"\ncontext_tokens = 50000\n')
    with chat(stack, "-s", "a") as terminal:
        terminal.type("/modle\r/model nope\r/model small\r/approval ask\r/etc/hosts is a path\r")
        terminal.see("\nok\n")
        wait_for(lambda: stack.records(kind="end"))
        terminal.type("/compact\r/rewind x\r/usage\r/help\r")
        terminal.see("So far: 20 tokens in")
        for words in ("Did you mean /model?", "'nope'", "model is 'small'", "Write it as: /rewind TURN", "Ctrl-R"):
            terminal.see(words)
    assert [request["model"] for request in model.requests] == ["tiny", "tiny"]
    assert said(stack, "user") == ["/etc/hosts is a path"]
    assert stack.state().approval == "ask" and stack.records(kind="summary")


def test_no_text_of_a_model_tool_or_speaker_drives_the_terminal_and_no_color_leaves_no_colour(stack, model):
    stack.set(tools_approval="ask")
    (stack.workspace / "f").write_text(HOSTILE)
    code = f"{HOSTILE}\n\n```python\nif '{HOSTILE}': pass\n```\n[here](http://localhost/x)"
    model.script(calls("run", {"command": f"cat f # {HOSTILE}"}, {"reasoning": HOSTILE}, code), fails(400, HOSTILE))
    with chat(stack, "-s", "a", "--speaker", HOSTILE, NO_COLOR="1") as terminal:
        terminal.type("go\r")
        terminal.see("Allow?")
        terminal.type("y\r")
        terminal.see("HTTP 400")
        terminal.type(CTRL_D)
        text = terminal.finish()
    assert text.count("<b>[red]x\\x1b[2J") >= 6 and "(http://localhost/x)" in text
    assert not re.search("\x1b]|\x1b\\[2J|[\x07\x9b\u202e]", terminal.raw)
    assert not re.search(r"\x1b\[([0-9]+;)*[349][0-8](;[0-9]+)*m", terminal.raw)


def test_without_a_terminal_each_line_is_a_turn_and_the_first_failure_stops_it(stack, model):
    model.respond = lambda request: says(text_of(request["messages"][-1]).upper())
    done = stack.cli("chat", "-s", "a", input="\ufeffone\r\n\r\n/usage\r\ntwó".encode())
    assert done.stdout == "ONE\nTWÓ\n" and "10 tokens in" in done.stderr
    model.script(fails(400, "not today"))
    assert "not today" in stack.cli("chat", "--continue", input=b"three\nfour\n", code=1).stderr
    assert said(stack, "user") == ["one", "twó", "three"]
    assert "Did you mean 'a'?" in stack.cli("chat", "-s", "aa").stderr and not stack.home.session("aa").exists()
    assert "No session has" in stack.cli("chat", "--continue", cwd=stack.user_home, code=1).stderr


def test_a_dumb_terminal_gets_plain_lines_and_outlives_a_mistake(stack):
    with Terminal(stack, "chat", TERM="dumb") as terminal:
        terminal.type("/modle\rhello\r/detach\r")
        text = terminal.finish()
    assert "Did you mean /model?" in text and "ok\n" in text and "\x1b[?" not in terminal.raw


def test_a_chat_does_not_start_a_stack_that_was_stopped_under_it(stack):
    child = stack.spawn("chat", "-s", "a", stdin=subprocess.PIPE)
    child.stdin.write(b"one\n")
    child.stdin.flush()
    assert child.stdout.readline() == b"ok\n"
    stack.cli("down")
    assert b"stopped by `perdure down`" in child.communicate(b"two\n")[1]
    assert child.returncode == 1 and said(stack, "user") == ["one"] and not stack.processes()


def test_an_edit_of_the_settings_under_a_chat_applies_to_its_next_turn(stack, model):
    stack.set(tools_approval=None)
    stack.configure('[tools]\napproval = "ask"\n')
    model.script(calls("run", {"command": "true"}), says("Ran it."))
    with chat(stack, "-s", "a") as terminal:
        stack.configure('[tools]\napproval = "allow"\n')
        wait_for(lambda: "applying config.toml" in stack.process_log(), "the edit to be noticed")
        terminal.type("go\r")
        terminal.see("Ran it.")
    assert not stack.records("a", "question")
