"""What the client does with one session: its turns, questions, jobs, changes and history."""

import os
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from msgspec.structs import replace

from ..errors import PerdureError
from ..messages import loop as m
from ..messages.events import Cursor
from ..messages.jobs import Job, JobList, JobReport, ListJobs, LookAtJob
from ..messages.snapshots import Changes, DiffSession, UndoReport, UndoTurn
from ..paths import new_key, new_session_id
from ..session.output import schema_text
from ..session.records import Attachment, Park, Question, Queued, Rules, Undone, User, Verdict
from ..settings import Approval, Server
from ..text import well_formed
from ..views import listing, transcript
from ..wire.frames import Message, Ok
from .arguments import check_types, refuse_unknown, rules_of, servers_of
from .attachments import File, read_files
from .events import Event, Submitted, TurnFailed, TurnResult, events_of

if TYPE_CHECKING:
    from .api import AsyncPerdure

NO_FILES = "The turn has no files: its key was first used without them, or the stack needs `perdure restart`."
NO_REPORT = "The turn will not report: its key was first used without that, or the stack needs `perdure restart`."

# True allows the call and False denies it. None leaves the question open, for `answer` or another client.
OnQuestion = Callable[[Question], bool | Verdict | Awaitable[bool | Verdict | None] | None]


class PromptOptions(TypedDict, total=False):
    key: str | None  # a turn with this key begins once: a repeat joins it, or gets its result
    speaker: str | None  # logged, and never sent to the model
    images: Sequence[bytes]  # PNG, JPEG, GIF or WebP
    files: Sequence[File]  # paths of text files and images, from the current folder
    expected_revision: str | None  # refuse unless the history is still this one
    queue: bool  # if the session is busy, wait in its inbox
    until: str | None  # a command that must succeed before the turn is done
    notify: Sequence[str]  # the channels that get its questions, and a report when it ends
    schema: dict[str, Any] | None  # a JSON Schema that the answer must fit. The result has the value as `output`


class TurnOptions(PromptOptions, total=False):
    on_question: OnQuestion | None  # without one, every call that needs permission is denied


class AsyncSession:
    """One conversation. This object holds nothing but its id, so any number of them can share a session."""

    def __init__(self, perdure: "AsyncPerdure", id: str) -> None:
        self.id = id
        self._perdure = perdure

    async def run(self, prompt: str, **options: Unpack[TurnOptions]) -> TurnResult:
        """Take one turn, and return its result. If it fails, TurnFailed is raised."""
        async with aclosing(self.stream(prompt, **options)) as events:
            (result,) = [event.result async for event in events if event.result]
        return result

    async def stream(self, prompt: str, **options: Unpack[TurnOptions]) -> AsyncGenerator[Event, None]:
        """Take one turn, and give its events, each once. TurnFailed follows the "end" of one that failed.

        The turn begins when the first event is asked for, and goes on if the rest are not.
        """
        refuse_unknown(options, TurnOptions)
        turn = await self._turn(prompt, options)
        async with aclosing(self._events(turn, options.get("on_question") or self._deny)) as events:
            async for event in events:
                yield event
                if event.result and event.result.error:
                    raise TurnFailed(event.result.error, event.result)

    async def submit(self, prompt: str, *, allow_all: bool = False, **options: Unpack[PromptOptions]) -> Submitted:
        """Return once the prompt is on disk. Its turn is unattended: its questions stay open.

        `allow_all` answers those of the mode in advance, and not those of an ask rule or about a host.
        """
        refuse_unknown(options, PromptOptions)
        turn = replace(await self._turn(prompt, options), unattended=True, allow_all=allow_all)
        async with aclosing(self._events(turn, None)) as events:
            first = await anext(events)
        queued = first.record.seq if isinstance(first.record, Queued) else None
        return Submitted(session=self.id, key=turn.key, turn=first.turn or None, queued=queued)

    async def withdraw(self, number: int) -> None:
        """Take a prompt out of the inbox. `info().queue` lists them, with their numbers."""
        check_types(int, number=number)
        await self._perdure.request(m.Withdraw(self.id, new_key(), number), Ok)

    async def wake(self) -> Park | None:
        """Have a waiting turn go on now, and return what it was waiting for. None if it was not."""
        if park := (await self.info()).waiting:
            await self._perdure.request(m.WakeTurn(self.id, park.seq), Ok)
        return park

    def follow(
        self, after: Cursor | None = None, *, until: m.Until = "idle", on_question: OnQuestion | None = None
    ) -> AsyncGenerator[Event, None]:
        """The events of every turn, whoever began it: from the start of the open turn, or `after` a cursor.

        `Cursor()` is the session's beginning. `until` is "now", "idle" (no turn is open) or "ever". Without
        `on_question`, questions are left open.
        """
        return self._events(m.Follow(self.id, until, cursor=after, output=True), on_question)

    async def steer(
        self, words: str, *, speaker: str | None = None, key: str | None = None, files: Sequence[File] = ()
    ) -> int:
        """Add to the running turn, and return its number. The model reads the words in its next round."""
        key = key or new_key()
        pictures, texts = await self._read(files, ())
        content, speaker = _checked(words, pictures, texts, key, speaker)
        info = await self.info()
        await self._perdure.request(m.SteerTurn(self.id, key, info.run, content, pictures, speaker, texts), Ok)
        return info.turns

    async def cancel(self, turn: int | None = None, *, key: str = "") -> None:
        """Have a turn stop: the one of this number or this key, or else the running one. Its end follows."""
        if turn is None and not key:
            turn = (await self.info()).turns
        await self._perdure.request(m.CancelTurn(self.id, turn or 0, key), Ok)

    async def answer(
        self, question: Question, verdict: bool | Verdict, reason: str = "", *, unasked: bool = False
    ) -> None:
        """Allow or deny a call; "allow_always" and "deny_always" store the question's rules. The first answer wins.

        The model is told the `reason` of a denial, or with `unasked` that there was nobody to ask.
        """
        check_types(str, reason=reason)
        if isinstance(verdict, bool):
            verdict = "allow" if verdict else "deny"
        if verdict not in ("allow", "allow_always", "deny", "deny_always"):
            message = f"{verdict!r:.80} is not an answer to a question."
            raise PerdureError("invalid_request", message, 'Give True, False, "allow_always" or "deny_always".')
        await self._perdure.request(m.Decide(self.id, question.seq, verdict, well_formed(reason), unasked), Ok)

    async def forget(self, rule: str | None = None) -> m.SessionInfo:
        """Take back the standing answer with this rule, or all. `info().standing` lists them."""
        check_types(str | None, rule=rule)
        return await self._perdure.request(
            m.ForgetAnswer(self.id, new_key(), rule and well_formed(rule)), m.SessionInfo
        )

    async def info(self) -> m.SessionInfo:
        """Its turns, revision, usage, choices and plan, its inbox, and what an open turn waits for."""
        return await self._perdure.request(m.Describe(self.id), m.SessionInfo)

    async def messages(self) -> list[transcript.Message]:
        """The whole transcript, from the log."""
        home = self._perdure.home
        return await self._perdure._wire.run_blocking(
            lambda: transcript.transcript(listing.open_log(home, self.id).entries())
        )

    async def configure(
        self,
        *,
        model: str | None = None,
        approval: Approval | None = None,
        servers: Mapping[str, Server | Mapping[str, Any]] | None = None,
        rules: Rules | Mapping[str, Sequence[str]] | None = None,
    ) -> m.SessionInfo:
        """Choose `[models.<model>]` ("" is `[model]`), or when calls ask. None leaves a choice as it is.

        `servers` and `rules` replace all of the session's own: MCP servers by name, with the keys of `[mcp.NAME]`, and
        lists under "deny", "ask" and "allow".
        """
        own = None if rules is None else rules_of(rules)
        wanted = None if servers is None else servers_of(servers, self._perdure.stack.environ)
        request = m.Configure(self.id, new_key(), model, approval, wanted, rules=own)
        info = await self._perdure.request(request, m.SessionInfo)
        if own not in (None, Rules()) and info.rules == Rules():
            raise PerdureError("invalid_request", "The running stack is too old for rules.", "Run `perdure restart`.")
        return info

    async def compact(self) -> m.SessionInfo:
        """Summarise the model's context now. The transcript stays whole."""
        return await self._perdure.request(m.Compact(self.id, new_key()), m.SessionInfo)

    async def rewind(self, to_turn: int, *, expected_revision: str | None = None) -> m.SessionInfo:
        """Take the later turns out of the conversation. Files and usage stay as they are."""
        request = m.RewindSession(self.id, new_key(), to_turn, expected_revision)
        return await self._perdure.request(request, m.SessionInfo)

    async def diff(self, turn: int | None = None) -> Changes:
        """What one turn changed in the workspace, or all that were not undone."""
        check_types(int | None, turn=turn)
        return await self._perdure.request(DiffSession(self.id, turn), Changes)

    async def undo(self, turn: int | None = None, *, key: str | None = None) -> Undone:
        """Take back what the last turn with changes did to the workspace, or what that turn did.

        A file that has been changed since stays as it is. A repeat with the same `key` undoes nothing more.
        """
        check_types(int | None, turn=turn)
        return (await self._perdure.request(UndoTurn(self.id, key or new_key(), turn), UndoReport)).undone

    async def redo(self, turn: int | None = None, *, key: str | None = None) -> Undone:
        """Take back the last undo, or that of this turn, on the same terms."""
        check_types(int | None, turn=turn)
        return (await self._perdure.request(UndoTurn(self.id, key or new_key(), turn, redo=True), UndoReport)).undone

    async def jobs(self) -> list[Job]:
        """Its background jobs and those of its children, oldest first."""
        return (await self._perdure.request(ListJobs(await self._owner_uid()), JobList, "vm")).jobs

    async def job(self, number: int, *, stop: bool = False) -> JobReport:
        """A job's state and the end of its output. With `stop`, it is killed first."""
        check_types(int, number=number)
        return await self._perdure.request(LookAtJob(await self._owner_uid(), number, stop), JobReport, "vm")

    async def move(self, workspace: str | os.PathLike[str]) -> m.SessionInfo:
        """Work in another folder from now on. No file is moved."""
        folder = str(Path(workspace).expanduser().resolve())
        return await self._perdure.request(m.Configure(self.id, new_key(), workspace=folder), m.SessionInfo)

    async def fork(self, id: str | None = None, *, to_turn: int | None = None) -> "AsyncSession":
        """Copy the conversation into a new session, which shares this one's workspace."""
        request = m.ForkSession(self.id, new_key(), id or new_session_id(), to_turn)
        return AsyncSession(self._perdure, (await self._perdure.request(request, m.SessionInfo)).session)

    async def delete(self) -> None:
        """For good, with its children and its jobs. The workspace stays."""
        await self._perdure.request(m.DeleteSession(self.id, (await self.info()).uid), Ok)

    async def _turn(self, prompt: str, options: PromptOptions) -> m.Turn:
        key = options.get("key") or new_key()
        pictures, texts = await self._read(options.get("files", ()), options.get("images", ()))
        content, speaker = _checked(prompt, pictures, texts, key, options.get("speaker"))
        check_types(str | None, until=(check := options.get("until")))
        if check is not None:
            m.check_command(check)
        notify = [wanted] if isinstance(wanted := options.get("notify", ()), str) else list(wanted)
        for address in notify:
            check_types(str, **{"each of notify": address})
        schema = "" if options.get("schema") is None else schema_text(options["schema"])
        terms = await self._perdure.start()
        turn = m.Turn(self.id, key, content, pictures, speaker, options.get("expected_revision"))
        turn = replace(turn, approval=terms.approval, backend=terms.backend, deny=list(terms.deny), ask=list(terms.ask))
        turn = replace(turn, output=True, environment=self._perdure._environment(), notify=notify, schema=schema)
        return replace(turn, queue=bool(options.get("queue")), check=well_formed(check or ""), files=texts)

    async def _read(self, files: Sequence[File], images: Sequence[bytes]) -> tuple[list[m.Picture], list[Attachment]]:
        if isinstance(files, str | os.PathLike):
            raise TypeError("files must be a list of paths, not one path")
        for data in images:
            check_types(bytes, **{"each of images": data})
        pictures = [m.Picture(m.picture_type(data) or "unknown", data) for data in images]
        if not files:
            return pictures, []
        return await self._perdure._wire.run_blocking(lambda: read_files([*pictures, *files]))

    async def _owner_uid(self) -> str:
        home = self._perdure.home
        return await self._perdure._wire.run_blocking(lambda: listing.owner_uid(home, self.id))

    async def _events(self, request: Message, on_question: OnQuestion | None) -> AsyncGenerator[Event, None]:
        async with aclosing(self._perdure.answers(request)) as answers:
            async for answer in answers:
                for event in events_of(answer):
                    if isinstance(request, m.Turn) and isinstance(event.record, User):
                        m.require_check(request.check, event.record)
                        m.require_schema(request.schema, event.record)
                        if request.files and not event.record.files:
                            self._perdure._notify(NO_FILES)
                        if request.notify and not event.record.notify:
                            self._perdure._notify(NO_REPORT)
                    yield event
                    if on_question and isinstance(event.record, Question):
                        await self._ask(event.record, on_question)

    async def _ask(self, question: Question, on_question: OnQuestion) -> None:
        if (await self.info()).question != question:
            return  # it was answered before this client came to it
        verdict = on_question(question)
        if isinstance(verdict, Awaitable):
            verdict = await verdict
        if verdict is not None:
            await self.answer(question, verdict)

    async def _deny(self, question: Question) -> None:
        await self.answer(question, False, unasked=True)


def _checked(
    text: str, pictures: list[m.Picture], files: list[Attachment], key: str, speaker: str | None
) -> tuple[str, str | None]:
    """A message's words and speaker as they can be sent."""
    check_types(str, message=text, key=key)
    check_types(str | None, speaker=speaker)
    content = well_formed(text)
    m.check_prompt(content, pictures, files)
    m.check_labels(key, speaker=speaker)
    return content, speaker and well_formed(speaker)
