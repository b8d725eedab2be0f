"""Reports and questions, through Apprise to a real ntfy."""

import json
import socket
from contextlib import closing
from uuid import uuid4

import pytest

from perdure.supervisor.ops.local import cache, conda
from perdure.workers.transport.channels.decide.messages import REPEAT
from tests.rig import calls, says, wait_for

from .program import Program, fetch

pytestmark = pytest.mark.slow


class Ntfy(Program):
    health = "/v1/health"

    def __init__(self, folder, burst=10_000):
        """It takes `burst` requests at once, and then five a second."""
        super().__init__(folder)
        prefix = cache.folder() / "ntfy"
        with cache.writing(print):
            if not (receipt := prefix / ".installed").exists():
                conda.install("ntfy 2.21.*", prefix, print)
                receipt.touch()
        settings = {
            "listen-http": f"127.0.0.1:{self.port}",
            "cache-file": str(folder / "cache.db"),
            "visitor-request-limit-burst": burst,
            "visitor-request-limit-replenish": "200ms",
        }
        (folder / "server.yml").write_text(json.dumps(settings))
        self.argv = [prefix / "bin" / "ntfy", "serve", "--config", "server.yml"]


class Phone:
    """It subscribes to a topic of its own, to which the stack's channel `phone` sends."""

    def __init__(self, ntfy, stack):
        self.topic = f"topic{uuid4().hex}"
        self._port = ntfy.port
        url = f"ntfy://127.0.0.1:{ntfy.port}/{self.topic}?mode=private"
        stack.configure(f'[channels.phone]\nkind = "apprise"\nurl = "{url}"\n')

    def texts(self):
        def poll():
            status, lines = fetch(self._port, "GET", f"/{self.topic}/json?poll=1")
            return status == 200 and [lines]

        (lines,) = wait_for(poll, "ntfy to take a request")
        return [json.loads(line)["message"] for line in lines.splitlines()]

    def wait_for(self, words):
        return wait_for(lambda: next((text for text in self.texts() if words in text), None), repr(words))


@pytest.fixture(scope="module")
def ntfy(tmp_path_factory):
    with closing(Ntfy(tmp_path_factory.mktemp("ntfy"))) as server:
        yield server


@pytest.fixture
def phone(stack, ntfy):
    ntfy.start()
    return Phone(ntfy, stack)


def health(stack):
    (found,) = stack.json("channel", "list")
    return found


def test_a_routines_report_has_its_result_its_cost_and_its_changes(stack, model, phone):
    model.script(calls("run", {"command": "echo 1 > count.txt"}), says("I counted **one**."))
    stack.cli("routine", "add", "nightly", "count", "--every", "24h", "--notify", "phone")
    stack.cli("routine", "run", "nightly")
    report = phone.wait_for("Routine nightly is done")
    assert report.split("\n")[0].endswith(": 30 tokens, cost unknown.")
    assert "1 file changed: count.txt\nperdure sessions diff " in report
    assert report.endswith("I counted **one**.")
    assert phone.texts() == [report]


def test_a_question_says_how_to_answer_it_and_its_settlement_follows(stack, model, phone):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    stack.set(tools_approval="ask", http_port=port)
    model.script(calls("run", {"command": "echo ran > ran.txt"}), says("It ran."))
    stack.cli("run", "--detach", "--notify", "phone", "-s", "a", "go")
    question = phone.wait_for("asks for permission")
    assert "echo ran > ran.txt" in question
    link, allow, deny = question.split("\n")[-3:]
    assert link == f"http://127.0.0.1:{port}/#/sessions/a"
    (asked,) = stack.records("a", "question")
    command = f"perdure answer --question {asked['seq']} a"
    assert (allow, deny) == (f"{command} allow", f"{command} deny REASON")

    stack.cli(*allow.split()[1:])
    report = phone.wait_for("It ran.")
    _, settlement, last = phone.texts()
    assert settlement.startswith("Allowed elsewhere: ") and "echo ran" in settlement
    assert last == report


def test_a_long_report_arrives_whole_and_in_order(stack, model, phone):
    lines = [f"{number} {'長い😀 <b> & ' * 5}end" for number in range(500)] + ["The last line."]
    model.script(says("\n".join(lines)))
    stack.run("go", "--notify", "phone")
    phone.wait_for("The last line.")
    texts = phone.texts()
    assert len(texts) > 10
    assert "\n".join(texts).split("\n")[-len(lines) :] == lines


def test_a_report_of_more_messages_than_ntfy_takes_at_once_goes_on_where_it_was_refused(stack, model, tmp_path):
    lines = [f"{number} {'word ' * 15}end" for number in range(500)]
    model.script(says("\n".join(lines)))
    with closing(Ntfy(tmp_path, burst=4)) as ntfy:
        ntfy.start()
        phone = Phone(ntfy, stack)
        stack.cli("up")
        stack.run("go", "--notify", "phone")
        wait_for(lambda: health(stack)["sent"], "the report to be sent")
        texts = [text.removeprefix(f"{REPEAT}\n\n") for text in phone.texts()]
    assert "Apprise could not send" in stack.process_log()
    assert "\n".join(texts).split("\n\n")[-1].split("\n") == lines


def test_an_outage_loses_no_report_and_delays_no_turn(stack, model, ntfy, phone):
    answers = [f"Answer {number}." for number in range(3)]
    model.script(*map(says, answers))
    stack.cli("up")
    ntfy.kill()
    for _ in answers:
        stack.run("go", "--notify", "phone")
    wait_for(lambda: (now := health(stack))["state"] == "failing" and now["backlog"] == 3, "the backlog to be shown")
    stack.kill("all")
    ntfy.start()
    stack.cli("up")
    phone.wait_for(answers[-1])
    assert [text.split("\n")[-1] for text in phone.texts()] == answers
    wait_for(lambda: (now := health(stack))["state"] == "up" and not now["backlog"], "the channel to recover")


def test_the_topic_is_in_no_log_and_nothing_that_is_shown(stack, ntfy, phone):
    stack.cli("up")
    stack.run("go", "--notify", "phone")
    phone.wait_for("is done")
    ntfy.kill()
    stack.run("go", "--notify", "phone")
    wait_for(lambda: health(stack)["state"] == "failing", "the failure to be shown")

    views = [("config", "show"), ("status",), ("channel", "list")]
    shown = [stack.cli(*view, *form) for view in views for form in ((), ("--json",))]
    shown.append(stack.cli("channel", "test", "phone", code=1))
    assert not [one.args for one in shown if phone.topic in one.stdout + one.stderr]
    stack.cli("down")
    files = (path for path in stack.home.root.rglob("*") if path.is_file())
    assert [path for path in files if phone.topic.encode() in path.read_bytes()] == [stack.home.config]
