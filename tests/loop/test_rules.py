"""Rules, questions and standing answers, through a real stack."""

import json
import sys

import pytest

from perdure.protocol.client import Perdure, TurnFailed
from tests.rig import Answer, calls, says, text_of, wait_for
from tests.rig.acting import act, results_of, script, sh, until_there_is
from tests.vm.mcp.toys import Toy


@pytest.fixture
def session(stack):
    def open_it():
        return perdure.session("a", workspace=stack.workspace)

    stack.set(tools_approval="auto")
    with Perdure(environ=stack.env) as perdure:
        yield open_it


def made(stack):
    return sorted(path.name for path in stack.workspace.iterdir())


def delegating(model, *commands):
    """The parent delegates, and the child runs each command."""

    def respond(request):
        is_child = "delegated one task" in text_of(request["messages"][0])
        done = len(results_of(request))
        if is_child and done < len(commands):
            return calls("run", {"command": commands[done]})
        return says("done") if is_child or done else calls("delegate", {"task": "do it"})

    model.respond = respond


def test_a_deny_rule_binds_a_helper_and_a_check_and_is_named(stack, model):
    stack.configure('[tools]\ndeny = ["run touch *"]')
    delegating(model, "mkdir a", "touch b")
    problem = stack.run("go", "--yes", "--until", "touch c", code=1)["error"]
    assert made(stack) == ["a"] and "the rule `run touch *` denies it" in problem["message"]
    assert "By the rule `run touch *` in tools.deny, `run touch b` is denied." in str(model.requests)


def test_a_rule_holds_from_the_next_call_of_a_running_turn_and_a_broken_one_loosens_nothing(stack, model):
    script(model, sh(f"touch a; {until_there_is('go')}"), sh("touch b"))
    child = stack.start("go")
    wait_for((stack.workspace / "a").exists)
    stack.configure('[tools]\ndeny = ["run touch *"]')
    wait_for(lambda: stack.json("config", "show")["stack"] == {"differs": []})
    stack.configure('[tools]\ndeny = [\n  "run ls",\n  "touch *",\n]')
    wait_for(lambda: "line 4" in stack.process_log())
    (stack.workspace / "go").touch()
    assert "Not run: run touch b\n  denied: By the rule" in stack.finish(child).stderr
    assert made(stack) == ["a", "go"] and "line 4) has 'touch *'" in stack.cli("run", "again", code=1).stderr


def test_a_clients_own_deny_rule_holds_on_a_stack_that_lacks_it(stack, model):
    stack.cli("up")
    delegating(model, "touch a")
    stack.cli("run", "go", env=stack.env | {"PERDURE_TOOLS_DENY": "run touch *"})
    assert made(stack) == [] and "is denied" in str(model.requests)


def test_always_holds_for_its_rule_through_a_kill_until_it_is_taken_back(stack, model, session):
    def asked_about(*commands):
        asked = []
        script(model, *map(sh, commands))
        session().run("go", on_question=lambda question: asked.append(question.rules) or "allow_always")
        return asked

    assert asked_about("mkdir a", "mkdir b", "mkdir c; touch d") == [["run mkdir *"], ["run touch d"]]
    stack.kill("loop")
    assert asked_about("mkdir e") == []
    assert stack.cli("rules", "list", "a").stdout == "always  run mkdir *\nalways  run touch d\n"
    assert stack.json("rules", "check", "--session", "a", "mkdir f")["verdict"] == "allow"
    with Perdure(environ=stack.env) as perdure:
        assert [perdure.check_rules("mkdir f", session=id).verdict for id in ("a", None)] == ["allow", "mode"]
    assert "rules list a" in stack.cli("rules", "forget", "a", "mkdir", code=1).stderr
    assert stack.json("rules", "forget", "a", "run mkdir *")["standing"] == {"run touch d": "allow_always"}
    assert asked_about("mkdir f") == [["run mkdir *"]]


def test_never_binds_a_helper_that_would_not_have_asked(stack, model, session):
    script(model, sh("touch a"))
    session().run("go", on_question=lambda question: "deny_always")
    session().configure(approval="allow")
    delegating(model, "touch a", "touch b")
    session().run("again")
    assert made(stack) == ["b"] and "standing answer `run touch a`" in str(model.requests)


def test_an_answer_that_is_taken_back_no_longer_holds_for_a_helper_at_work(stack, model, session):
    script(model, sh("mkdir a"))
    session().run("go", on_question=lambda question: "allow_always")
    delegating(model, "mkdir b", "touch c", "mkdir d")
    asked = []

    def answer(question):
        asked.append(question.rules)
        if question.rules == ["run touch c"]:
            session().forget()
        return True

    session().run("again", on_question=answer)
    assert asked == [["run touch c"], ["run mkdir *"]]


def test_a_turn_with_nobody_to_ask_does_not_blame_the_user(stack, model, session):
    script(model, sh("touch a"))
    session().run("go")
    assert "nobody was there to ask" in model.last_text() and "user" not in model.last_text()
    with pytest.raises(TurnFailed, match="nobody allowed it"):
        session().run("again", until="true")


NUMBERS = "".join(f"{n}\n" for n in range(60_000))
EDIT = "edit_file", {"path": "f", "old": "b", "new": "c", "all": True}
WRITE = "write_file", {"path": "f", "content": "new\n"}


@pytest.mark.parametrize(
    ("before", "step", "diff", "note"),
    [
        (None, WRITE, (None, "new\n", 1), ""),
        (b"old\r\n", WRITE, ("old\r\n", "new\r\n", 1), ""),
        ("a\nb\nb".encode("utf-16"), EDIT, ("a\nb\nb", "a\nc\nc", 1), ""),
        (f"{NUMBERS}b\n".encode(), EDIT, ("59997\n59998\n59999\nb\n", "59997\n59998\n59999\nc\n", 59_998), ""),
        (b"\0\1", WRITE, ("", "new\n", 1), "replaces all 2 bytes of a file that is no text"),
        (b"a\n" * 1_100_000, WRITE, None, "too large to show"),
        (b"a\n", EDIT, None, "it would fail: The text old was not found"),
    ],
    ids=["new", "crlf", "utf-16", "large", "binary", "huge", "miss"],
)
def test_a_question_has_what_the_call_would_really_do(stack, model, session, before, step, diff, note):
    path, asked = stack.workspace / "f", []
    if before:
        path.write_bytes(before)
    script(model, step)
    session().run("go", on_question=lambda question: asked.append(question) or False)
    ((shown, reason),) = [(one.diff and (one.diff.old, one.diff.new, one.diff.line), one.reason) for one in asked]
    assert shown == diff and note in reason and (path.read_bytes() if path.exists() else None) == before


def test_arguments_with_a_raw_newline_are_shown_as_a_diff_which_can_be_read_after_a_denial(stack, model, session):
    (stack.workspace / "f").write_text("precious\n")
    model.script(Answer(calls=[("c", "write_file", '{"path": "f", "content": "one\ntwo\n"}')]), says("done"))
    session().run("go", on_question=lambda question: False)
    assert "-precious\n       +one\n       +two\n" in stack.cli("sessions", "report", "a").stdout


@pytest.mark.parametrize("before", [None, "b\n"])
def test_a_file_that_changes_while_the_question_is_open_is_not_written(stack, model, session, before):
    path = stack.workspace / "f"
    if before:
        path.write_text(before)
    script(model, EDIT if before else WRITE)
    session().run("go", on_question=lambda question: bool(path.write_text("b, and more by hand\n")))
    assert path.read_text() == "b, and more by hand\n" and "has changed since the user was shown" in model.last_text()


def test_rules_check_explains_each_part_and_starts_nothing(stack):
    stack.configure('[tools]\nask = ["run git push *"]\nallow = ["run make *"]')
    assert stack.cli("rules", "check", "make && git push; ls").stdout.splitlines() == [
        "A person is asked, in every mode.",
        "  By the rule `run make *` in tools.allow, `run make` is allowed.",
        "  By the rule `run git push *` in tools.ask, `run git push` is to be asked about.",
        "  No rule covers `run ls`.",
    ]
    assert stack.json("rules", "check", "git", "push", "-f")["verdict"] == "ask"
    assert stack.json("rules", "check", "--tool", "fetch", "https://example.com")["hosts"] == ["example.com:443"]
    assert stack.json("rules", "check", "--tool", "write_file", "a")["always"] == ["write_file a"]
    assert "no tool" in stack.cli("rules", "check", "--tool", "bash", "ls", code=1).stderr and not stack.processes()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[machine]\nallow_hosts = [\n"example.com",\n"https://example.com/"]', "line 4) has 'https://example.com/'"),
        ("[tools]\nallow = ['run \"a']", "line 2) has"),
        ('[secrets.A]\nvalue = "b"', "which hosts"),
        ('[secrets.A]\nvalue = "b"\nhosts = ["*"]', "which hosts"),
        ('[secrets.A]\nhosts = ["example.com"]', "needs file, command or value"),
        ('[secrets.my-token]\nvalue = "b"\nhosts = ["example.com"]', "its variable cannot have"),
        ('[machine]\nenv = ["A"]\n[secrets.A]\nvalue = "b"\nhosts = ["example.com"]', "machine.env too"),
    ],
)
def test_a_setting_that_would_not_do_what_it_seems_to_is_an_error(stack, text, cause):
    stack.configure(text)
    assert cause in stack.cli("rules", "list", code=1).stderr


def test_a_rule_binds_an_mcp_tool(stack, model):
    toy = Toy(stack.root / "toy")
    server = f'[mcp.toy]\ncommand = "{sys.executable}"\nargs = {json.dumps(toy.args)}'
    stack.configure(f'[tools]\ndeny = ["toy__* *secret*"]\n{server}')
    allowed, denied = act(stack, model, ("toy__echo", {"text": "open"}), ("toy__echo", {"text": "secret"}))
    assert "open" in allowed and "`toy__* *secret*` in tools.deny" in denied
