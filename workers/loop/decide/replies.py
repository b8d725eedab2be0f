"""Whether a completion becomes a reply. Some only look finished, and some prompts only look read."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from ....protocol.errors import Problem
from ....protocol.session import records as r
from ....protocol.session.history import IMAGE_TOKENS
from ....protocol.session.state import State, Turn
from ....protocol.session.usage import estimate_tokens
from ....protocol.text import clip, fenced, one_line
from ..model.context import unique_id
from ..model.interface import Completion, ModelError

SEARCHED_CHARACTERS = 32 * 1024  # at each end of a reply
QUOTED_CHARACTERS = 16 * 1024  # of an answer that did not fit
SLACK_TOKENS = 128  # a difference below this says nothing
SMALLEST_WINDOW = 256
SMALLEST_COUNT = 32  # a server that reports less is not counting

CUT_NOTICE = "The server counted"

_ANOTHER = "Try again, or choose another model."
_PARSER = (
    "Its server may lack a parser or template for this model's calls. Start llama.cpp with --jinja, and vLLM with "
    "--enable-auto-tool-choice and the model's --tool-call-parser; or choose another model."
)

# How each family of models opens a call. A server that knows the family takes this out of the text.
_CALL_MARKUP = re.compile(
    r"<(?:\w+:)?(?:tool_calls?|function_calls?|tool_use|TOOLCALL)>\s*(?:[<{\[]|[\w.-]+\s*(?:<arg_key>|[({]|</))"
    r"|<function=[\w\".-]+>"
    r"|\[TOOL_CALLS\]\s*(?:\[|[\w.-]+\s*[\[{])"
    r"|<[|｜]{1,2}(?:python_tag|tool[_▁]calls?(?:[_▁]section)?[_▁](?:begin|start)|START_ACTION|DSML)[|｜]"
    r"|<\|tool_call\|?>\s*(?:[\[{]|call:)|<start_function_call>call:|\bto=functions\.\w"
)
_FENCED = re.compile(r"^ {0,3}```[^\n]*\n(.*?)(?:^ {0,3}```|\Z)", re.DOTALL | re.MULTILINE)
_CODE_SPAN = re.compile(r"`[^`\n]+`")
_INDENTED = re.compile(r"^(?: {4}|\t).*", re.MULTILINE)


def reply_of(completion: Completion, state: State, turn: Turn, request: r.Request) -> r.Reply:
    """The record to append next. Raises ModelError if the completion may not pass for a reply."""
    misses = turn.round.misses
    silent = not (completion.text.strip() or completion.calls or completion.stop == "refusal")
    if silent and misses and misses[-1].remedy == "refresh":
        raise ModelError("auth", misses[-1].problem, "finished")  # a new key that gets no answer is no better
    if completion.stop == "end_turn":  # one that was cut off or refused says so itself
        # A schema refuses a call that is written as text, unless that is the very answer that it asks for.
        _check_finished(completion, () if turn.user.schema else state.tools, turn.user.content)
    calls: dict[str, r.Call] = {}
    for index, call in enumerate(completion.calls):
        id = unique_id(call.id, lambda id: id in state.call_ids or id in calls, state.seq + 1, index)
        calls[id] = replace(call, id=id)
    return r.Reply(
        request=request.seq,
        model=request.model,
        text=completion.text,
        thought=completion.thought,
        calls=list(calls.values()),
        stop=completion.stop,
        usage=completion.usage,
        opaque=completion.opaque,
        refusal=completion.refusal,
    )


def must_fit(reply: r.Reply, turn: Turn) -> bool:
    """Whether it is an answer that the turn's schema has yet to accept."""
    return bool(turn.user.schema) and reply.stop == "end_turn" and not reply.calls


def misfit(reply: r.Reply, faults: list[str]) -> ModelError:
    """The answer never becomes a reply, so the model is shown it again beside its faults."""
    nudge = (
        f"[Your answer was not accepted:\n{fenced(clip(reply.text, QUOTED_CHARACTERS))}\n"
        + "".join(f"- {fault}\n" for fault in faults)
        + "Answer again, with one JSON value that fits the schema and nothing else.]"
    )
    message = f"The model's answer does not fit the schema. {one_line(faults[0]).rstrip('.')}."
    hint = "Say more in the prompt or in the schema's descriptions, or choose another model."
    return ModelError("permanent", Problem("invalid_output", message, hint), "finished", nudge=nudge)


def _check_finished(completion: Completion, tools: Sequence[r.Tool], prompt: str) -> None:
    if completion.odd_ending:
        message = f"The model's reply ended for an unknown reason ({completion.odd_ending}), so it was not used."
        nudge = "[Your last reply ended abnormally and was discarded. None of its calls ran. Please try again.]"
        raise _unusable(message, _ANOTHER, nudge)
    if completion.calls:
        return
    if not completion.text.strip():
        but = " but for its thinking" if completion.thought.strip() else ""
        nudge = "[Your last reply was empty. Go on with the task, or say what you did if it is finished.]"
        raise _unusable(f"The model's reply was empty{but}.", _ANOTHER, nudge)
    if writes_a_call(completion.text, tools) and completion.text.strip() not in prompt:
        nudge = (
            "[Your last reply wrote a tool call as text. It was discarded and nothing ran. Make the call through the "
            "tool interface. If it was only an example, put it in a code block and say so after it.]"
        )
        raise _unusable("The model wrote a call as text, so nothing was run.", _PARSER, nudge)


def _unusable(message: str, hint: str, nudge: str) -> ModelError:
    return ModelError("permanent", Problem("invalid_reply", message, hint), "finished", nudge=nudge)


def writes_a_call(text: str, tools: Sequence[r.Tool]) -> bool:
    """Code is quoted and not meant, except a block that ends the reply: the model then waits for its result."""
    if not tools or not any(mark in text for mark in "<{[("):
        return False
    if len(text) > 2 * SEARCHED_CHARACTERS:
        text = f"{text[:SEARCHED_CHARACTERS]}\n{text[-SEARCHED_CHARACTERS:]}"
    text = text.rstrip()
    last = next((block[1].lstrip() for block in _FENCED.finditer(text) if block.end() == len(text)), "")
    prose = _CODE_SPAN.sub("", _FENCED.sub("", text))
    if _CALL_MARKUP.search(_INDENTED.sub("", prose)) or _CALL_MARKUP.match(last):
        return True
    if not (named := [tool for tool in tools if tool.name in text]):
        return False
    plain = _plain_call(named)
    python = _with_parameter(named, r"{tool}\({parameter}=")
    return bool(plain.search(prose) or plain.match(last) or re.search(rf"^{python}", prose, re.MULTILINE))


def _plain_call(tools: Sequence[r.Tool]) -> re.Pattern[str]:
    """A call of an offered tool, from the start of a line. Its JSON is often broken, which is why it was not parsed."""
    names = "|".join(re.escape(tool.name) for tool in tools)
    name = rf'"(?:name|tool|tool_name|function)"\s*:\s*"(?:functions\.)?(?:{names})"'
    arguments = r'"(?:arguments|parameters|args|input)"\s*:\s*"?\{'
    label = r'"(?:type|id)"\s*:\s*"[^"]{0,80}"\s*,'
    wrapper = r'"(?:function|tool_calls?|function_call)"\s*:[\s\[]*\{'
    call = rf"(?:{name}\s*,\s*{arguments}|{arguments}.{{0,1000}}?{name})"
    forms = (
        rf"(?:\[\s*)?\{{\s*(?:(?:{label}|{wrapper})\s*){{0,5}}{call}",
        rf"(?:\[|(?:print\()?default_api\.)(?:{names})\(\w+=",  # Llama's and Gemini's Python
        _with_parameter(tools, r'{tool}\(\{{\s*"{parameter}"'),
        _with_parameter(tools, r"<{tool}>\s*<(?:{parameter}|arguments|parameters)>"),
        rf'<(?:function|invoke) name="(?:{names})"',
        rf"Action: *(?:{names})\s+Action Input:",
    )
    return re.compile(rf"^ {{0,3}}(?:{'|'.join(forms)})", re.DOTALL | re.MULTILINE)


def _with_parameter(tools: Sequence[r.Tool], form: str) -> str:
    """`form` for each tool and its own parameters. A name such as `run` or `task` is too common to count alone."""
    forms = []
    for tool in tools:
        if isinstance(own := tool.parameters.get("properties"), dict) and own:
            forms.append(form.format(tool=re.escape(tool.name), parameter=f"(?:{'|'.join(map(re.escape, own))})"))
    return f"(?:{'|'.join(forms) or '(?!)'})"


def cut_prompt(state: State, model: str, counted: int) -> str:
    """A notice if the server's count shows that it dropped part of the context that `state` holds, and otherwise "".

    Our estimate can be out by half, so three signs are looked for that no tokenizer explains.
    """
    history = state.history
    images = sum(len(exchange.images) for exchange in history.shown())
    messages = history.tokens - IMAGE_TOKENS * images  # a provider may count an image as very little
    sent = state.baseline_tokens + messages
    if counted < SMALLEST_COUNT or counted + SLACK_TOKENS >= sent + max(0, state.surplus_tokens):
        return ""
    # Tools are left out of this one, since a chat template may write them far shorter.
    far_too_few = counted < (estimate_tokens(state.system) + messages) / 2 - SLACK_TOKENS
    at_a_window = _is_a_window(counted) and sent - counted > max(0.15 * sent, 4 * SLACK_TOKENS)
    if far_too_few or at_a_window or _did_not_grow(state, model, counted):
        return (
            f"{CUT_NOTICE} {counted} input tokens of about {sent} sent, so it may have cut the prompt. "
            "Raise its window (for Ollama, OLLAMA_CONTEXT_LENGTH), or set model.context_tokens to what it serves."
        )
    return ""


def _is_a_window(tokens: int) -> bool:
    """A server that cuts a prompt counts what it kept: a power of two, give or take a few tokens."""
    return any(kept >= SMALLEST_WINDOW and kept.bit_count() == 1 for kept in range(tokens - 6, tokens + 2))


def _did_not_grow(state: State, model: str, counted: int) -> bool:
    """Whether much was added since the last reply, and the count has not risen: old messages were dropped for it."""
    exchanges = state.history.exchanges
    added = 0
    for exchange in reversed(exchanges):
        added += exchange.tokens
        if isinstance(last := exchange.message, r.Reply):
            break
    else:
        return False
    if last.model != model or not last.usage or counted > last.usage.input or added < 2 * SLACK_TOKENS:
        return False
    # A count also falls after a summary, as images age, and when a provider leaves out earlier reasoning.
    return bool(state.surplus_tokens) and not any(
        one.images or (isinstance(one.message, r.Reply) and (one.message.thought or one.message.opaque))
        for one in exchanges
    )
