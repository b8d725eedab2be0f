"""A turn whose calls a test spells out."""

from .model import Answer, says, text_of


def act(stack, model, *steps, session="a"):
    """A step is (tool, arguments), a list of those for one reply, or a function of the results so far that gives one.

    Returns the results as the model was sent them.
    """
    script(model, *steps)
    stack.run("go", session=session)
    return results_of(model.requests[-1])


def script(model, *steps):
    left = list(steps)

    def respond(request):
        if not left:
            return says("done")
        step = left.pop(0)
        step = step(results_of(request)) if callable(step) else step
        return Answer(calls=[("call", *one) for one in (step if isinstance(step, list) else [step])])

    model.respond = respond


def results_of(request):
    """Those since the last prompt."""
    messages = request["messages"]
    prompt = max(place for place, message in enumerate(messages) if message["role"] == "user")
    return [text_of(message) for message in messages[prompt:] if message["role"] == "tool"]


def sh(command, **more):
    return "run", {"command": command, **more}


def until_there_is(name):
    return f"until [ -e {name} ]; do sleep 0.02; done"
