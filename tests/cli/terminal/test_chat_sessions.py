"""/new and /resume, and the footer as the session changes."""

from tests.rig import Hold, says, wait_for

from .test_chat import CTRL_D, chat, said


def test_new_leaves_a_turn_running_and_resume_comes_back_to_it_by_its_number(stack, model):
    model.script(says("Half", hold := Hold(), " and whole."), says("Fresh."))
    with chat(stack, "-s", "a") as terminal:
        terminal.type("long job\r")
        terminal.see("Half")
        terminal.type("/new\rother matter\r")
        terminal.see("The turn goes on.")
        terminal.see("Fresh.")
        terminal.see("· scripted · ses_")
        terminal.type("/resume 2\r/resume az\r/resume\r")
        for words in ("No session was listed as 2.", "Did you mean 'a'?", "2  long job (a, 1 turn, running)"):
            terminal.see(words)
        hold.release()
        wait_for(lambda: stack.records(kind="end"))  # which makes it the newest
        terminal.type("/resume 2\rback again\r")
        terminal.see("Half and whole.")
        terminal.see("turn 2 ·")
        terminal.type(CTRL_D)
        assert "perdure chat -s a" in terminal.finish()
    assert said(stack, "user") == ["long job", "back again"] and b"long job" not in model.bodies[1]


def test_a_piped_chat_switches_sessions_and_makes_none_that_is_empty(stack):
    told = stack.cli("chat", "-s", "a", input=b"one\n/new\n/new\ntwo\n/resume\n/resume 2\nthree\n").stderr
    assert "2  one (a, 1 turn" in told and said(stack, "user") == ["one", "three"]
    assert len(list(stack.home.sessions.glob("ses_*"))) == 1


def test_the_footer_follows_the_model_a_rewind_a_summary_and_other_clients_without_reported_usage(stack, model):
    stack.set(model_context_tokens=100_000)
    stack.configure(f'[models.small]\nbase_url = "{model.url}"\nname = "tiny"\ncontext_tokens = 50000\n')
    model.script(says("ok", usage=None))
    with chat(stack, "-s", "a") as terminal:

        def footer_shows(words, percent):
            def fill():
                footer = terminal.text.rstrip().split("\n")[-1]
                return words in footer and any(f"context {one}% " in footer for one in percent)

            wait_for(fill, f"{words!r} in the footer")

        footer_shows("turn 0 · context 0% of 100k · $0.0000 · scripted", [0])
        stack.run("one")
        footer_shows("turn 1", range(1, 5))
        terminal.type("/model small\r")
        footer_shows("of 50k · cost unknown · tiny", range(1, 10))
        stack.run("x" * 80_000, "--model", "")
        footer_shows("scripted", range(20, 25))
        stack.cli("sessions", "rewind", "a", "--to-turn", "1")
        footer_shows("turn 1", range(1, 5))
        stack.run("x" * 80_000)
        stack.run("which a summary keeps")
        footer_shows("turn 4", range(20, 25))
        terminal.type("/compact\r")
        footer_shows("turn 4", range(1, 5))
