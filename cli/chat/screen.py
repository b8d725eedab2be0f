"""The chat on a terminal. What is final goes to the terminal's own scrollback; only the last few rows are redrawn."""

import asyncio
import os
import signal
import time
from collections.abc import Callable, Iterator

from prompt_toolkit import ANSI, Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.filters import is_searching
from prompt_toolkit.formatted_text import AnyFormattedText
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.layout import AnyContainer, FormattedTextControl, HSplit, Layout, Window
from prompt_toolkit.output import ColorDepth, create_output
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.widgets import SearchToolbar, TextArea

from ...protocol.errors import PerdureError
from ...protocol.messages.loop import check_prompt
from ...protocol.session import records as r
from ...protocol.text import well_formed
from .. import answers
from ..common import profile, say
from . import commands, mentions, waits
from .conversation import MAX_UNSENT, Conversation, Unsent
from .footer import SPIN_S, activity, fit, footer, wait_rows
from .options import Chat
from .render import hang, paint
from .view import View

FRAME_S = 0.04
READING_S = 0.4  # from showing a question to taking an answer: what is typed sooner was meant for something else
FIXED_ROWS = 7  # that the reply in progress leaves for the rest

_KEYS = (
    ("Enter", "Send. During a turn, the words steer it and end a `wait`."),
    ("Alt-Enter", "Begin a new line; so does \\ before Enter."),
    ("Up, Ctrl-R", "Recall or search earlier messages."),
    ("Ctrl-C", "Cancel the turn, or clear the line."),
    ("Ctrl-D", "Leave. The turn and the queued prompts go on."),
    ("Tab", "Complete a command, or a path after @."),
)


def converse(chat: Chat) -> None:
    conversation = asyncio.run(_converse(chat))
    chat = conversation.chat
    for line in waits.left_behind(chat.state(), cancelling=conversation.cancelling):
        say(line, dim=True)
    if chat.exists():
        named = f"--profile {profile()} " if profile() else ""
        say(f"To come back: perdure {named}chat -s {chat.session}", dim=True)


async def _converse(chat: Chat) -> Conversation:
    screen = Screen(chat)
    await screen.run()
    return screen.conversation


class _Completer(Completer):
    def __init__(self, workspace: Callable[[], str]) -> None:
        self._workspace = workspace

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        typed = document.text_before_cursor
        yield from (Completion(name, -len(typed)) for name in commands.COMMANDS if name.startswith(typed))
        for path, replaced in mentions.completions(typed, self._workspace()):
            yield Completion(path, -replaced, path[path.rfind("/", 0, -1) + 1 :])


class Screen:
    def __init__(self, chat: Chat) -> None:
        self._unsent: Unsent = asyncio.Queue(MAX_UNSENT)
        self._view = View()
        self._tip = ""  # shown in the footer's place until the next key
        self._leaving = False
        self._shown: tuple[r.Question, float] | None = None  # the latest question, and when it was drawn
        self._offered: r.Question | None = None  # whose choices are on the screen
        self._begun_under: r.Question | None = None  # `_offered` as it was at the line's first character
        self._was_empty = True
        self._input = self._make_input(chat, search := SearchToolbar())
        rows: list[AnyContainer] = [
            Window(FormattedTextControl(self._above), dont_extend_height=True),
            self._input,
            search,
            Window(FormattedTextControl(self._below), height=1),
        ]
        output = create_output()
        if isinstance(output, Vt100_Output):
            output.enable_cpr = False  # knowing the cursor's row, prompt_toolkit would take all the rows below it
        self._app: Application[None] = Application(
            Layout(HSplit(rows), self._input),
            key_bindings=self._bind_keys(),
            color_depth=ColorDepth.MONOCHROME if os.environ.get("NO_COLOR") else ColorDepth.ANSI_COLORS_ONLY,
            erase_when_done=True,
            min_redraw_interval=FRAME_S,
            before_render=lambda app: self._before_frame(),
            output=output,
        )
        self.conversation = Conversation(chat, self._view, self._app.invalidate, self._unsent)

    async def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, self._exit)
        self._print([""])  # tmux takes an erase from the top row for a `clear`, and keeps a copy of what was there
        talking = asyncio.create_task(self._talk())
        spinning = asyncio.create_task(self._spin())
        talking.add_done_callback(lambda _: self._exit())
        try:
            await self._app.run_async(set_exception_handler=False)
        except EOFError:
            pass  # the terminal has gone
        finally:
            spinning.cancel()
            talking.cancel()
            await asyncio.wait([talking])
        self._view.end_prose()
        self._print([*self._view.take_final(), ""])
        if not talking.cancelled():
            talking.result()

    async def _talk(self) -> None:
        while chat := await self.conversation.run():
            self._view.end_session()
            for line in waits.left_for_another(self.conversation.chat, cancelling=self.conversation.cancelling):
                self._view.note(line)
            self.conversation = Conversation(chat, self._view, self._app.invalidate, self._unsent)

    def _exit(self) -> None:
        if self._app.is_running and not self._app.is_done:
            self._app.exit()

    async def _spin(self) -> None:
        while True:
            await asyncio.sleep(SPIN_S)
            if self.conversation.busy or self.conversation.sending or self.conversation.queued:
                self._app.invalidate()

    def _before_frame(self) -> None:
        if lines := self._view.take_final():
            self._app.renderer.erase()
            self._print(lines)
        question = self.conversation.question
        now = time.monotonic()
        if question and (self._shown is None or self._shown[0] is not question):
            self._shown = question, now
        self._offered = question if self._shown and now >= self._shown[1] + READING_S else None

    def _print(self, lines: list[str]) -> None:
        self._app.output.write_raw("".join(f"{line}\n" for line in lines))
        self._app.output.flush()

    def _above(self) -> ANSI:
        size = self._app.output.get_size()
        if self._offered:
            rows = self.conversation.question_rows
            tall = f" It takes {rows} rows: scroll up." if rows > size.rows - FIXED_ROWS else ""
            choices = f"Allow?{tall} {answers.choices(self._offered)}, then Enter."
            park = self.conversation.waiting
            wait = wait_rows(park, "", size.columns) if park else []
            return ANSI("\n".join(["", *wait, *hang("", choices, self._view.width, "bold yellow")]))
        live = self._view.live()[-max(1, size.rows - FIXED_ROWS) :]
        lines = [*live, "", *activity(self.conversation, size.columns)]
        return ANSI("\n".join(lines) or " ")

    def _below(self) -> AnyFormattedText:
        width = self._app.output.get_size().columns
        typed = self._input.text
        offers = [usage for usage, _ in commands.help_rows() if typed[:1] == "/" and usage.startswith(typed.strip())]
        if (state := self._input.buffer.complete_state) and not offers:
            offers = [one.display_text for one in state.completions[state.complete_index or 0 :]]
        standing = footer(self.conversation.chat.session, self.conversation.turn, self.conversation.meter, width)
        return ANSI(paint(self._tip or fit(offers, width) or standing, "dim"))

    def _make_input(self, chat: Chat, search: SearchToolbar) -> TextArea:
        area = TextArea(
            history=InMemoryHistory(chat.earlier_messages()),
            completer=_Completer(lambda: self.conversation.workspace),
            complete_while_typing=False,
            search_field=search,
            dont_extend_height=True,
            get_line_prefix=lambda line, wrap: [("bold ansicyan", "  " if line or wrap else "> ")],
        )
        area.buffer.on_text_changed += self._typed
        return area

    def _typed(self, buffer: Buffer) -> None:
        if self._was_empty:
            self._begun_under = self._offered
        self._was_empty = not buffer.text
        self._tip = ""

    def _bind_keys(self) -> KeyBindings:
        keys = KeyBindings()
        editing = ~is_searching
        keys.add("enter", filter=editing)(lambda event: self._enter(event.current_buffer))
        keys.add("escape", "enter", filter=editing)(lambda event: event.current_buffer.insert_text("\n"))
        keys.add("c-c", filter=editing)(lambda event: self._interrupt(event.current_buffer))
        keys.add("<sigint>")(lambda event: self._interrupt(self._input.buffer))
        keys.add("c-d", filter=editing)(lambda event: self._end_of_input(event.current_buffer))
        keys.add("c-z")(lambda event: event.app.suspend_to_background())
        return keys

    def _enter(self, buffer: Buffer) -> None:
        line = well_formed(buffer.text)
        if buffer.document.text_before_cursor.endswith("\\"):
            buffer.delete_before_cursor()
            buffer.insert_text("\n")
        elif (answer := answers.read(line)) and (self._begun_under or (self.conversation.question and not answer[1])):
            self._clear()
            self._answer(*answer)
        elif line.strip():
            buffer.append_to_history()
            self._clear()
            self._submit(line)

    def _answer(self, verdict: r.Verdict, reason: str) -> None:
        if self.conversation.question and self.conversation.question is self._begun_under:
            self.conversation.decide(verdict, reason)
        else:
            self._tip = "That was typed before this question; answer again." if self.conversation.question else ""

    def _submit(self, line: str) -> None:
        try:
            command = commands.parse(line)
            if command is None:
                check_prompt(line, [])
                self.conversation.send(line)
            elif command.name == "/help":
                self._view.table([*_KEYS, commands.MENTION_ROW, *commands.help_rows()])
            elif command == commands.DETACH:
                self._leave()
            else:
                self.conversation.send(command)
        except PerdureError as error:
            self._view.problem(error.problem)

    def _interrupt(self, buffer: Buffer) -> None:
        if self.conversation.cancelling or self._leaving:
            self._exit()
        elif self.conversation.busy or self.conversation.sending == "sending":
            self.conversation.cancel()
        elif buffer.text:
            self._clear()
        elif self._tip.startswith("Ctrl-C"):
            self._exit()
        else:
            self._tip = "Ctrl-C again, or Ctrl-D, leaves."

    def _end_of_input(self, buffer: Buffer) -> None:
        if buffer.text:
            buffer.delete()
        else:
            self._submit("/detach")

    def _leave(self) -> None:
        """Politely the first time, after whatever has yet to be sent."""
        if self._leaving:
            self._exit()
        else:
            self.conversation.send(commands.DETACH)
            self._leaving = True
            self._tip = "Leaving once all is sent. Ctrl-D again leaves now."

    def _clear(self) -> None:
        self._input.buffer.reset()
        self._was_empty = True
