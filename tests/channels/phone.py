"""A stack whose channel `phone` leads to the stand-in for Telegram."""

from contextlib import closing, suppress

import psutil
import pytest

from tests.rig import calls, says, text_of, wait_for

from .telegram import TOKEN, Telegram


@pytest.fixture
def phone(stack):
    """Fails the test if Telegram would have refused a message, or if the token is in any log."""
    with closing(Telegram()) as telegram:
        stack.configure(telegram.table(workspace=str(stack.workspace)))
        yield telegram
        assert not telegram.objections
        logs = [path for path in stack.home.root.rglob("*.jsonl") if TOKEN[5:] in _text_in(path)]
        assert not logs


def _text_in(path):
    with suppress(FileNotFoundError):
        return path.read_text()
    return ""


def health(stack, name="phone"):
    return next(one for one in stack.json("channel", "list") if one["name"] == name)


def until_health(stack, **wanted):
    return wait_for(lambda: wanted.items() <= (found := health(stack)).items() and found, f"the channel: {wanted}")


def until_sent(stack):
    """Until no turn is open, and all that there was to tell has been sent."""
    wait_for(lambda: not stack.json("status")["open_turns"], "the turns to end")
    return until_health(stack, backlog=0)


def sessions(stack):
    """The turns of each, by its title."""
    return {one["title"]: one["turns"] for one in stack.json("sessions", "list")}


def session_of(stack, title):
    return next(one["id"] for one in stack.json("sessions", "list") if one["title"].startswith(title))


def obey(model):
    """A prompt `run COMMAND` has that run. Anything else, and any result, is said back."""

    def respond(request):
        last = request["messages"][-1]
        text = text_of(last).partition("\n\n[A note")[0]
        if last["role"] == "user" and text.startswith("run "):
            return calls("run", {"command": text[4:]}, id=f"call_{len(model.requests)}")
        return says(f"{'Result' if last['role'] == 'tool' else 'You said'}: {text}")

    model.respond = respond


def reboot(stack):
    """Ends every process at once, machines too. The next command starts the stack."""

    def none_left():
        processes = stack.processes()
        for stop in (psutil.Process.suspend, psutil.Process.kill):
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    stop(process)
        return not processes

    wait_for(none_left, "every process to end")
