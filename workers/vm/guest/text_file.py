"""A text file as it is saved, and the way back to that from what the model was shown of it.

The model sees no byte order mark, a newline for every line ending, U+FFFD for a byte that cannot be decoded, a
placeholder for a secret, and notes in brackets. None of that may be written in the original's place. Where the
original cannot be told for sure, the change is refused.
"""

from __future__ import annotations

import codecs
import re
import zlib
from collections import Counter, deque
from collections.abc import Iterator
from functools import cached_property

from . import suggestions
from .tool import Refusal

SNIFF_BYTES = 256 * 1024
PLACEHOLDER = "[secret masked by Perdure]"
EMPTY = "[the file is empty]"
DOUBT = "\n[This file is not valid UTF-8, and is shown {how}. If that looks wrong, read it again with its encoding.]"

_MARK = "\ufeff"
_UNREADABLE = "\ufffd"
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",  # before UTF-16's, with which it begins
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_ENDING = re.compile("(\r\n|\r|\n)")
_STRAY = re.compile("[\ud800-\udfff]")
_STAND_IN = re.compile(f"({re.escape(PLACEHOLDER)}|{_UNREADABLE})")
_DOUBT = re.compile(re.escape(DOUBT).replace(r"\{how\}", ".*"))
_CUT = re.compile(
    r"^\[(?:more follows: read on with offset \d+|line \d+ is cut here.*|\.\.\. \d+ \w+ left out.*)\]$", re.MULTILINE
)
_MASKED = (
    f"{PLACEHOLDER} only stands for a secret, and is never written. Keep each line that holds it as it is, or edit "
    "around it. Nothing changed."
)
_GARBLED = "U+FFFD stands for bytes that are not valid {encoding}, and is never written. Nothing changed. {remedy}"


def encoding_of(start: bytes, path: str, named: str = "") -> str:
    """By its mark, or as it was `named`. Windows-1252 is assumed only where nothing beyond ASCII reads as UTF-8."""
    marked = next((encoding for mark, encoding in _MARKS.items() if start.startswith(mark)), "")
    encoding = marked or named or "utf-8"
    text = codecs.getincrementaldecoder(encoding)("replace").decode(start, len(start) < SNIFF_BYTES)
    if start.lstrip().startswith(b"%PDF-"):
        raise Refusal(f"{path} is a PDF, not text. Take its text out with run, for example: pdftotext -layout FILE -")
    if "\0" in text or (marked and marked != "utf-8" and _UNREADABLE in text):
        raise Refusal(f"{path} is a binary file, not text. Look into it with run (file, xxd, strings).")
    mangled = b"\xef\xbf\xbd" not in start and _UNREADABLE in text and text.replace(_UNREADABLE, "").isascii()
    return "cp1252" if mangled and not named else encoding


def errors_for(encoding: str) -> str:
    """The handler with which decoding loses nothing."""
    return "surrogatepass" if encoding.startswith(("utf-16", "utf-32")) else "surrogateescape"


def shown(text: str) -> str:
    return without_stray_bytes(text.replace("\r\n", "\n").replace("\r", "\n"))


def without_stray_bytes(text: str) -> str:
    return _STRAY.sub(_UNREADABLE, text)


def has_stray_bytes(text: str) -> bool:
    return bool(_STRAY.search(text))


class TextFile:
    """`secret_marks` are all that the machine is told of the secrets: the length and a short checksum of each."""

    def __init__(self, data: bytes, path: str, secret_marks: list[list[int]], encoding: str = "") -> None:
        self.encoding = encoding_of(data[:SNIFF_BYTES], path, encoding)
        self._path = path
        self._secret_marks = secret_marks
        try:
            text = data.decode(self.encoding, errors_for(self.encoding))
        except UnicodeError as error:
            raise Refusal(f"{path} cannot be read as {self.encoding}: {error}. Nothing changed.") from None
        self._mark = _MARK if text.startswith(_MARK) else ""
        self.text = text[len(self._mark) :]
        if self.encoded(self.text) != data:
            raise Refusal(f"{path} would not come back from {self.encoding} byte for byte. Change it with run.")

    @property
    def form(self) -> str:
        """How it differs from plain UTF-8, in words."""
        traits = [self.encoding] * (self.encoding != "utf-8") + ["a byte order mark"] * bool(self._mark)
        return ", ".join(traits + ["its line endings"] * ("\r" in self.text))

    def encoded(self, text: str) -> bytes:
        try:
            return (self._mark + text).encode(self.encoding, errors_for(self.encoding))
        except UnicodeError as error:
            message = f"{self._path} is saved as {self.encoding}, and the new text cannot be: {error}. Nothing changed."
            raise Refusal(f"{message} If it is in another encoding, read it with that one first.") from None

    def rewritten(self, content: str, *, saw_stray_bytes: bool = False) -> str:
        """Each line that the model has kept is the original again, and the others get the usual line ending."""
        content = self._without_notes(content.removeprefix(self._mark))
        originals: dict[str, deque[tuple[str, str]]] = {}
        for line, ending in _lines(self.text):
            originals.setdefault(shown(line), deque()).append((line, ending))
        endings = Counter(_ENDING.findall(self.text))
        usual = max(endings, key=endings.__getitem__, default="\n")
        is_garbled = has_stray_bytes(self.text) or (saw_stray_bytes and _UNREADABLE not in self.text)
        keeps_own_endings = "\r" in content
        parts: list[str] = []
        for line, ending in _lines(content):
            if PLACEHOLDER in line and line not in originals:
                line = self._unmasked(line, list(originals))
            original_ending = ""
            if known := originals.get(line):
                line, original_ending = known.popleft() if len(known) > 1 else known[0]
            elif is_garbled and _UNREADABLE in line:
                raise self._garbled("Use edit_file, or read the file with its encoding.")
            parts += line, ending if keeps_own_endings or not ending else original_ending or usual
        return "".join(parts)

    def edited(self, old: str, new: str, *, everywhere: bool) -> tuple[str, list[tuple[int, int]]]:
        """The new text, and where each replacement begins and ends in it. Every other character stays as it is."""
        if not _STAND_IN.sub("", old).strip() and _STAND_IN.search(old):
            raise Refusal("old must have some of the file's own text, and not only what stands in for it.")
        self._refuse_cuts(new)
        parts: list[str] = []
        places = []
        done = size = 0
        ending = _ENDING.search(self.text)
        last_ending = max(self.text.rfind("\r"), self.text.rfind("\n"))
        for match in self._matches(old, everywhere):
            if ending and ending.start() < match.start() <= last_ending:
                ending = _ENDING.search(self.text, match.start())
            replacement = self._refilled(new, old, match.groups())
            if ending:
                replacement = _with_endings(replacement, match[0], ending[0])
            parts += self.text[done : match.start()], replacement
            size += match.start() - done + len(replacement)
            places.append((size - len(replacement), size))
            done = match.end()
        return "".join(parts) + self.text[done:], places

    def _matches(self, old: str, everywhere: bool) -> list[re.Match[str]]:
        pattern = self._pattern(old)
        if not (matches := list(pattern.finditer(self.text))):
            advice = suggestions.nearest_text(shown(self.text), old) or " Read the file, and copy the text exactly."
            raise Refusal(f"The text old was not found in {self._path}.{advice}")
        if not everywhere and pattern.search(self.text, matches[0].start() + 1):
            lines = dict.fromkeys(str(shown(self.text[: match.start()]).count("\n") + 1) for match in matches[:10])
            raise Refusal(
                f"The text old occurs {max(2, len(matches))} times in {self._path}, from line {', '.join(lines)}. "
                "Add lines around it so that it occurs once, or set all to replace each."
            )
        return matches

    @cached_property
    def _secret(self) -> str:
        """A pattern for what a placeholder can stand for in this file, itself included."""
        starts = re.finditer(r"(?<![A-Za-z0-9])\S", self.text) if self._secret_marks else ()
        found = {
            text
            for start in starts
            for length, checksum in self._secret_marks
            if _checksum(text := self.text[start.start() : start.start() + length]) == checksum
        }
        return "|".join(map(re.escape, [PLACEHOLDER, *sorted(found, key=len, reverse=True)]))

    def _pattern(self, text: str) -> re.Pattern[str]:
        """For whatever is shown as `text`. It has a group for each stand-in."""
        forms = {PLACEHOLDER: f"({self._secret})", _UNREADABLE: f"([{_UNREADABLE}\ud800-\udfff])"}
        lines = ("".join(forms.get(one) or re.escape(one) for one in _STAND_IN.split(line)) for line, _ in _lines(text))
        return re.compile("(?:\r\n|\r(?!\n)|(?<!\r)\n)".join(lines))

    def _unmasked(self, line: str, originals: list[str]) -> str:
        found = list(filter(self._pattern(line).fullmatch, originals))
        if len(found) == 1:
            return found[0]
        if found or PLACEHOLDER not in self.text:  # or else the file itself speaks of the placeholder
            raise Refusal(_MASKED)
        return line

    def _refilled(self, new: str, old: str, hidden: tuple[str, ...]) -> str:
        """`new`, with what the stand-ins in `old` stood for in the place of its own."""
        wanted = _STAND_IN.findall(new)
        matched = _STAND_IN.findall(old)
        if not wanted or (list(hidden) == matched and all(map(self._is_meant_literally, wanted))):
            return new
        may_be_swapped = old.count(PLACEHOLDER) > 1 and _masked(old) != _masked(new)
        if wanted != matched or may_be_swapped:
            raise Refusal(_MASKED) if PLACEHOLDER in new else self._garbled("Edit around it.")
        originals = iter(hidden)
        return _STAND_IN.sub(lambda _: next(originals), new)

    def _is_meant_literally(self, stand_in: str) -> bool:
        return stand_in in self.text or (stand_in == _UNREADABLE and not has_stray_bytes(self.text))

    def _without_notes(self, content: str) -> str:
        self._refuse_cuts(content)
        if not self.text and content.startswith(EMPTY):
            return content.removeprefix(EMPTY).removeprefix("\n")
        return content if _DOUBT.search(self.text) else _DOUBT.sub("", content)

    def _refuse_cuts(self, content: str) -> None:
        for note in _CUT.findall(content):
            if note not in self.text:
                raise Refusal(
                    f"The new text holds the note {note[:200]}, so it comes from a result that was cut, and would "
                    "lose the rest. Use edit_file, or copy with run. Nothing changed."
                )

    def _garbled(self, remedy: str) -> Refusal:
        return Refusal(_GARBLED.format(encoding=self.encoding, remedy=remedy))


def _checksum(text: str) -> int:
    return zlib.crc32(text.encode("utf-8", "surrogatepass")) & 0xFFFF


def _lines(text: str) -> Iterator[tuple[str, str]]:
    """Each with its ending. The last has none, and may be empty."""
    pieces = _ENDING.split(text)
    return zip(pieces[::2], [*pieces[1::2], ""])  # noqa: B905 - Python 3.9


def _with_endings(new: str, replaced: str, usual: str) -> str:
    """A line that stays keeps its own ending, in a file that has several kinds."""
    own = {line: ending for line, ending in _lines(replaced) if ending}
    return "".join(line + (ending and own.get(line, usual)) for line, ending in _lines(new))


def _masked(text: str) -> list[str]:
    return [line for line, _ in _lines(text) if PLACEHOLDER in line]
