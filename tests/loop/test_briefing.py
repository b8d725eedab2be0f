"""What the model is told of its surroundings, and the terminal's variables."""

import subprocess
from datetime import date

import pytest

from perdure.protocol.session import records as r
from perdure.protocol.settings import Machine
from perdure.workers.loop.decide import briefing
from perdure.workers.loop.sessions import git_state
from tests.rig import need, text_of
from tests.rig.acting import act, sh
from tests.rig.records import DONE, START, USER, folded, saying

GIT = "git -c user.name=A -c user.email=a@example.com"


def texts(model):
    return [text_of(message) for message in model.requests[-1]["messages"]]


def bash(folder, script):
    need("git")
    subprocess.run(["bash", "-ec", script], cwd=folder, check=True, capture_output=True)


def test_the_first_briefing_is_in_the_system_prompt_and_a_change_is_a_note_before_the_prompt(stack, model):
    (stack.workspace / "AGENTS.md").write_bytes("Use tabs.\r\nÉcris court.".encode("utf-16"))
    stack.run("one")
    system, prompt = texts(model)
    expected = "Use tabs.\nÉcris court.", str(stack.workspace), str(date.today().year), "no sandbox", briefing.WATCHED
    assert all(part in system for part in expected) and prompt == "one"
    stack.run("two")
    assert texts(model) == [system, "one", "ok", "two"]
    (skill := stack.workspace / ".agents/skills/bill").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\ndescription: Draw up a bill.\n---\n")
    (stack.workspace / "AGENTS.md").unlink()
    stack.cli("run", "--detach", "-s", "a", "three")
    stack.cli("attach", "a")
    *earlier, note, _, prompt = texts(model)
    assert earlier == [system, "one", "ok", "two", "ok"] and prompt == "three"
    assert all(part in note for part in ("Draw up a bill.", "AGENTS.md no longer holds", briefing.UNWATCHED))
    assert "skill" in [tool["function"]["name"] for tool in model.requests[-1]["tools"]]


def briefed(day):
    return [USER, r.Briefing(topics={"date": day}), *saying(), DONE]


def test_a_summary_that_takes_a_note_away_puts_its_news_in_the_system_prompt():
    state = folded(*briefed("Monday"), *briefed("Tuesday"))
    assert state.system == "Monday" and "Tuesday" in state.history.exchanges[2].message.content
    assert folded(*briefed("Monday"), *briefed("Tuesday"), r.Summary(text="gist", covers=[2, 8])).system == "Tuesday"


def test_a_notice_is_given_once_and_what_an_old_baseline_has_is_not_repeated():
    start = r.Start(format=1, uid="u", workspace="/", system="Prompt.\n\nUse tabs.", tools=START.tools)
    found = briefing.Surroundings({"AGENTS.md": "Use tabs.", "date": "Monday"}, ["A skill is left out."])
    state = folded(USER, start=start)
    notice, first = briefing.records(state, state.turn, found, lean=True)
    assert (notice.text, first.topics) == ("A skill is left out.", {"date": "Monday"})
    state = folded(USER, first, DONE, USER, start=start)
    assert briefing.records(state, state.turn, found, lean=True) == []


def test_the_state_of_git_is_told_without_running_what_the_repository_names(tmp_path):
    bash(tmp_path, "git init -qb trunk; mkdir sub")
    assert "on branch trunk, with nothing uncommitted.\nIt had no commit." in git_state.describe(str(tmp_path))
    bash(
        tmp_path, f"echo 1 > a; git add .; {GIT} commit -qm 'The first'; echo '* filter=f' > .gitattributes; echo 2 > a"
    )
    bash(tmp_path, "for key in core.fsmonitor filter.f.clean gpg.program; do git config $key 'touch ran'; done")
    index = (tmp_path / ".git/index").read_bytes()
    said = git_state.describe(str(tmp_path / "sub"))
    assert " M a\n?? .gitattributes\n" in said and said.endswith(" The first")
    assert not (tmp_path / "ran").exists() and (tmp_path / ".git/index").read_bytes() == index


def test_commands_get_the_variables_of_the_terminal_that_asked(stack, model):
    stack.env["VIRTUAL_ENV"] = "/first"
    assert act(stack, model, sh("echo [$VIRTUAL_ENV]")) == ["[/first]\n"]
    del stack.env["VIRTUAL_ENV"]
    assert act(stack, model, sh("echo [$VIRTUAL_ENV]"), session="b") == ["[]\n"]
    stack.env["VIRTUAL_ENV"] = "/second"
    assert act(stack, model, sh("echo [$VIRTUAL_ENV]")) == ["[/second]\n"]
    stack.run("again")
    assert ["environment" in user for user in stack.records(kind="user")] == [True, True, False]


@pytest.mark.parametrize(("own", "is_told"), [("one", False), ("another", True)])
def test_a_credential_of_the_terminal_is_not_logged_and_a_different_one_is_told_of(own, is_told):
    sent = {"PATH": "/bin", "NPM_TOKEN": "one", "MODE": "fast", "OTHER": "x"}
    kept, notice = briefing.environment_of(sent, {"NPM_TOKEN": own}, Machine(env=("NPM_TOKEN", "MODE")))
    assert kept == {"PATH": "/bin", "MODE": "fast"} and ("NPM_TOKEN" in notice) == is_told
