"""The requests that the loop answers: first those of a conversation, then those that act on a whole session."""

import asyncio
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from ...protocol.errors import PerdureError
from ...protocol.messages import loop as m
from ...protocol.messages.events import Cursor, Ended
from ...protocol.messages.memory import SessionUpdated
from ...protocol.messages.snapshots import Changes, DiffSession, UndoReport, UndoTurn
from ...protocol.messages.vm import KeepServers
from ...protocol.rules.judgement import check_rules
from ...protocol.session import records as r
from ...protocol.session.fold import active, fold, title_of
from ...protocol.session.output import check_schema
from ...protocol.session.state import VERSION
from ...protocol.settings.channels import check_addresses, check_reachable
from ...protocol.settings.redact import mask
from ...protocol.store.reader import Log
from ...protocol.wire.frames import Ok
from ..server import Caller, Handlers
from . import changes, deletion
from .decide import briefing, inbox, models, permissions, waiting
from .decide.compaction import STALE
from .driver import Driver
from .model.caller import compact_by_hand
from .scheduler import Scheduler
from .sessions.cache import FirstRecords
from .sessions.copies import blobs_of, first_records
from .sessions.events import meter
from .sessions.follow import Follower
from .sessions.session import Session, refuse_if_busy
from .world import World

QUEUE_S = 15.0  # a new prompt waits this long behind a turn that is ending, or that resumed with no client
MAX_UNREAD_STEERS = 64


class LoopHandlers:
    def __init__(self, world: World, scheduler: Scheduler) -> None:
        self._world = world
        self._scheduler = scheduler
        self._use = scheduler.sessions.use

    def table(self) -> Handlers:
        return {
            m.Turn: self._turn,
            m.Follow: self._follow,
            m.SteerTurn: self._steer,
            m.CancelTurn: self._cancel,
            m.Decide: self._decide,
            m.ForgetAnswer: self._forget_answer,
            m.WakeTurn: self._wake,
            m.Withdraw: self._withdraw,
            m.Open: self._open,
            m.Describe: self._describe,
            m.Configure: self._configure,
            m.Compact: self._compact,
            m.ForkSession: self._fork,
            m.RewindSession: self._rewind,
            DiffSession: self._diff,
            UndoTurn: self._undo,
            m.DeleteSession: self._delete,
            m.ListModels: self._list_models,
            m.Survey: self._survey,
        }

    async def _turn(self, request: m.Turn, caller: Caller) -> Ended:
        m.check_labels(request.key, speaker=request.speaker)
        async with self._use(request.session) as session:
            async with session.admitting(request.key) as is_new:
                if is_new:
                    await self._submit(session, request)
            follower = Follower(self._world, session, request.cursor or Cursor(), caller.send, output=request.output)
            return await follower.follow_turn(request.key)

    async def _submit(self, session: Session, request: m.Turn) -> None:
        m.check_prompt(request.content, request.pictures, request.files)
        if request.check:
            m.check_command(request.check)
        if request.schema:
            await asyncio.to_thread(check_schema, request.schema)
        check_addresses([request.reply_to] if request.reply_to else [])
        check_reachable(self._world.settings(), request.notify)
        if not request.queue:
            await self._wait_until_free(session)
        await self._world.learn_key(session.state)
        images = await session.store_pictures(request.pictures)
        if request.expected_revision not in (None, session.state.revision(session.id)):
            raise PerdureError.of(STALE)
        world = self._world
        environment, notice = briefing.environment_of(request.environment, world.environ, world.settings().machine)
        prompt = r.User(
            content=request.content,
            speaker=request.speaker,
            images=images,
            files=request.files,
            key=request.key,
            approval=request.approval,
            backend=request.backend,
            unattended=request.unattended,
            allow_all=request.allow_all,
            check=request.check,
            environment=environment,
            deny=request.deny,
            ask=request.ask,
            reply_to=request.reply_to,
            notify=request.notify,
            schema=request.schema,
        )
        if request.reply_to and (turn := session.state.open_turn) and inbox.tries_again(session.state):
            session.extend(waiting.end(turn, world.now(), early=True))
            self._scheduler.attend(session)
        # What a revision vouches for would no longer hold by the time that a queued prompt began.
        self._scheduler.submit(session, prompt, queue=request.queue and request.expected_revision is None)
        if notice:
            session.append(r.Notice(text=notice))

    async def _wait_until_free(self, session: Session) -> None:
        if driver := self._scheduler.drivers.get(session.id):
            with suppress(TimeoutError):
                async with asyncio.timeout(QUEUE_S):
                    await session.until(lambda: not _is_worth_waiting_for(driver))
                    await session.synced()
        refuse_if_busy(session)

    async def _follow(self, request: m.Follow, caller: Caller) -> Ok:
        async with self._use(request.session) as session:
            await session.synced()
            state = session.state
            cursor = request.cursor or Cursor(state.open_turn.user.seq - 1 if state.open_turn else session.durable)
            await Follower(self._world, session, cursor, caller.send, output=request.output).follow(request.until)
        return Ok()

    async def _steer(self, request: m.SteerTurn, caller: Caller) -> Ok:
        m.check_labels(request.key, speaker=request.speaker)
        async with self._use(request.session) as session:
            async with session.admitting(request.key) as is_new:
                if is_new:
                    m.check_prompt(request.content, request.pictures, request.files)
                    await self._world.learn_key(session.state)
                    images = await session.store_pictures(request.pictures)
                    self._check_run(session, request.run)
                    steer = r.Steer(content=request.content, speaker=request.speaker, images=images, key=request.key)
                    session.append(replace(steer, files=request.files))
                    self._scheduler.attend(session)
            await session.synced()
        return Ok()

    def _check_run(self, session: Session, run: str) -> None:
        session.check()
        turn = session.state.open_turn
        if turn is None or turn.user.run != run or self._scheduler.is_ending(session):
            which = f" with the run id {run[:80]!r}" if turn else ""
            message = f"Session {session.id!r} has no running turn{which}."
            raise PerdureError("no_such_run", message, "Send the words as a new prompt.")
        if len(turn.unread) >= MAX_UNREAD_STEERS:
            message = f"The turn has {MAX_UNREAD_STEERS} steers that it has not read yet."
            raise PerdureError("overloaded", message, "Wait for its next round.")

    async def _cancel(self, request: m.CancelTurn, caller: Caller) -> Ok:
        async with self._use(request.session) as session:
            await session.until(lambda: request.turn_key not in session.arriving)
            turn = session.state.open_turn
            if turn and (turn.user.turn == request.turn or turn.user.key == request.turn_key != ""):
                self._scheduler.cancel(session)
            elif queued := session.state.queued(request.turn_key):
                session.append(r.Withdrawn(queued=queued.seq, reason=inbox.BY_HAND))
                self._scheduler.attend(session)
            await session.synced()
        return Ok()

    async def _decide(self, request: m.Decide, caller: Caller) -> Ok:
        if len(request.reason) > m.MAX_REASON_CHARACTERS:
            raise PerdureError("too_large", f"The reason is over {m.MAX_REASON_CHARACTERS} characters.", "Shorten it.")
        async with self._use(request.session) as session:
            if request.reason:
                await self._world.learn_key(session.state)
            self._scheduler.attend(session)  # an expiry that has been waiting for a place comes first
            given = request.question, request.verdict, request.reason
            session.extend(permissions.answer(session.state.open_turn, *given, unasked=request.unasked))
            self._scheduler.attend(session)
            await session.synced()
        return Ok()

    async def _forget_answer(self, request: m.ForgetAnswer, caller: Caller) -> m.SessionInfo:
        m.check_labels(request.key)
        async with self._use(request.session) as session, session.admitting(request.key) as is_new:
            if is_new:
                session.append(permissions.forget(session.id, session.state, request.rule, request.key), in_turn=False)
            return await self._info(session)

    async def _wake(self, request: m.WakeTurn, caller: Caller) -> Ok:
        async with self._use(request.session) as session:
            park = session.state.parked
            if park and park.seq == request.park and park.awaits == "child":
                for id in (park.child, *park.others):
                    async with self._use(id) as child:
                        await self._wake_now(child)
            elif park and park.seq == request.park:
                await self._wake_now(session)
            await session.synced()
        return Ok()

    async def _wake_now(self, session: Session) -> None:
        turn = session.state.open_turn
        if turn is None or turn.parked is None:
            return
        if turn.parked.awaits == "permission":
            message = f"Session {session.id!r} waits for permission: {turn.parked.about}"
            raise PerdureError("needs_answer", message, f"Use `perdure answer {session.id} allow` or `deny`.")
        session.extend(waiting.end(turn, self._world.now(), early=True))
        self._scheduler.attend(session)
        await session.synced()

    async def _withdraw(self, request: m.Withdraw, caller: Caller) -> Ok:
        m.check_labels(request.key)
        async with self._use(request.session) as session:
            if request.key not in session.state.keys:
                session.append(inbox.withdraw(session.id, session.state, request.number, request.key))
                self._scheduler.attend(session)
            await session.synced()
        return Ok()

    async def _open(self, request: m.Open, caller: Caller) -> m.SessionInfo:
        m.check_labels(request.key, request.chat, request.title)
        if len(f"{request.system or ''}{request.appended}".encode()) > m.MAX_SYSTEM_BYTES:
            raise PerdureError("too_large", "The system prompt is over the 512KB limit.", "Send a shorter one.")

        def first() -> tuple[list[r.AnyRecord], list[bytes]]:
            start = self._world.start_record(request.workspace, request.system, request.appended)
            title = request.title or title_of(mask(request.subject, set(self._world.secrets)))
            start = replace(start, key=request.key, title=title, chat=request.chat, source=request.source)
            return first_records(start, request.past), request.blobs

        return await self._create(request.session, request.key if request.exclusive else None, first)

    async def _create(self, id: str, key: str | None, first: FirstRecords) -> m.SessionInfo:
        await self._scheduler.sessions.create(id, first)
        async with self._use(id) as session:
            if key not in (None, session.start.key):
                raise PerdureError("session_exists", f"There is already a session {id!r}.", "Choose another id.")
            if session.state.turns and session.state.request is None:
                self._world.memory.hint(SessionUpdated(id, 0))
            return await self._info(session)

    async def _describe(self, request: m.Describe, caller: Caller) -> m.SessionInfo:
        async with self._use(request.session) as session:
            return await self._info(session)

    async def _configure(self, request: m.Configure, caller: Caller) -> m.SessionInfo:
        m.check_labels(request.key)
        async with self._use(request.session) as session, session.admitting(request.key) as is_new:
            if is_new:
                if request.model is not None:
                    self._world.models.get(models.table(self._world.settings(), request.model))
                if request.workspace is not None:
                    await asyncio.to_thread(self._world.check_workspace, request.workspace)
                    refuse_if_busy(session)
                if request.rules is not None:
                    check_rules(request.rules)
                servers = request.servers
                if servers is not None and (servers or session.state.servers):
                    await self._world.vm.call(KeepServers(session.owner, servers), Ok)
                has_servers = None if servers is None else bool(servers)
                change = r.Change(key=request.key, model=request.model, approval=request.approval, servers=has_servers)
                session.append(replace(change, workspace=request.workspace, rules=request.rules), in_turn=False)
                if request.workspace:
                    session.roll()
            return await self._info(session)

    async def _compact(self, request: m.Compact, caller: Caller) -> m.SessionInfo:
        m.check_labels(request.key)
        async with self._use(request.session) as session, session.admitting(request.key) as is_new:
            if is_new:
                refuse_if_busy(session)
                if not session.state.history.exchanges:
                    raise PerdureError("invalid_request", f"Session {session.id!r} has no messages to summarise.")
                await compact_by_hand(self._world, session, request.key)
            return await self._info(session)

    async def _fork(self, request: m.ForkSession, caller: Caller) -> m.SessionInfo:
        m.check_labels(request.key, request.chat)
        with suppress(PerdureError):  # a repeat finds its fork, whatever has become of the source
            async with self._use(request.target) as target:
                if target.start.key == request.key:
                    return await self._info(target)
        async with self._use(request.session) as source:
            refuse_if_busy(source)
            to_turn = _checked_turn(source, source.state.turns if request.to_turn is None else request.to_turn)
            state = source.state
            start = replace(
                source.start,
                format=r.FORMAT,
                time=0.0,
                uid=self._world.token(),
                tools=state.tools,
                key=request.key,
                chat=request.chat,
                source=f"fork:{source.id}",
                parent=None,
            )
            chosen = r.Change(model=state.model, approval=state.approval, rules=state.rules)
            await source.synced()

            def first() -> tuple[list[r.AnyRecord], list[bytes]]:
                records = first_records(start, _kept(source.log, to_turn))
                return [*records, chosen], [blob for name in blobs_of(records) if (blob := _blob(source.log, name))]

            return await self._create(request.target, request.key, first)

    async def _rewind(self, request: m.RewindSession, caller: Caller) -> m.SessionInfo:
        m.check_labels(request.key)
        async with self._use(request.session) as session, session.admitting(request.key) as is_new:
            if is_new:
                refuse_if_busy(session)
                state = session.state
                to_turn = _checked_turn(session, request.to_turn)
                revision = request.expected_revision or state.revision(session.id)
                await session.synced()
                history = await asyncio.to_thread(lambda: fold(_kept(session.log, to_turn)).history)
                refuse_if_busy(session)
                if revision != state.revision(session.id):
                    raise PerdureError.of(STALE)
                session.append(
                    r.Rewind(to_turn=to_turn, history=msgspec.to_builtins(history), key=request.key, version=VERSION)
                )
                session.roll()
            info = await self._info(session)
            self._world.memory.hint(SessionUpdated(session.id, 0))
            return info

    async def _diff(self, request: DiffSession, caller: Caller) -> Changes:
        async with self._use(request.session) as session:
            await self._world.learn_key(session.state)
            return await changes.diff(self._world, session, request.turn)

    async def _undo(self, request: UndoTurn, caller: Caller) -> UndoReport:
        m.check_labels(request.key)
        async with self._use(request.session) as session:
            async with session.admitting(request.key) as is_new:
                if is_new:
                    await changes.begin_undo(session, request)
                    self._scheduler.attend(session)
            return await changes.report_of_undo(session, request.key)

    async def _delete(self, request: m.DeleteSession, caller: Caller) -> Ok:
        await deletion.delete(self._world, self._scheduler.sessions, request.session, request.uid)
        return Ok()

    async def _list_models(self, request: m.ListModels, caller: Caller) -> m.ModelList:
        return await self._world.models.get(models.table(self._world.settings(), request.model)).offered()

    async def _survey(self, request: m.Survey, caller: Caller) -> m.Activity:
        turns = await self._scheduler.survey()
        metrics = self._world.metrics
        return m.Activity(turns, dict(metrics.counts), metrics.syncs, metrics.sync_seconds)

    async def _info(self, session: Session) -> m.SessionInfo:
        state = session.state
        start = session.start
        turn = session.state.open_turn
        config = models.find(self._world.settings(), state.model)
        info = m.SessionInfo(
            session=session.id,
            uid=start.uid,
            workspace=start.workspace,
            title=state.title,
            chat=start.chat,
            turns=state.turns,
            revision=state.revision(session.id),
            seq=state.seq,
            meter=meter(state),
            model=state.model,
            approval=state.approval or self._world.settings().tools.approval,
            plan=state.history.plan,
            run=turn.user.run if turn else "",
            question=turn.open_question if turn else None,
            waiting=state.parked,
            queue=[m.QueuedPrompt.of(queued) for queued in state.inbox],
            model_name=(config.name or config.provider) if config else state.model,
            context_tokens=config.context_tokens if config else 0,
            standing=state.standing,
            rules=state.rules,
        )
        await session.synced()
        return info


def _checked_turn(session: Session, turn: int) -> int:
    if not 0 <= turn <= session.state.turns:
        message = f"Session {session.id!r} has no turn {turn}."
        raise PerdureError("invalid_request", message, f"Name one from 0 to {session.state.turns}.")
    return turn


def _kept(log: Log, to_turn: int) -> list[r.AnyRecord]:
    return active([*log.entries(), r.Rewind(to_turn=to_turn)])


def _blob(log: Log, name: str) -> bytes:
    try:
        return log.blob(name)
    except PerdureError:
        return b""


def _is_worth_waiting_for(driver: Driver) -> bool:
    forsaken = driver.resumed and not (driver.session.followers or driver.turn.user.unattended or driver.turn.parked)
    return driver.turn.end is None and (forsaken or driver.is_ending)
