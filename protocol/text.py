"""Text from outside: made storable, kept within a size, kept from driving a terminal. And spans of time."""

import codecs
import re
from collections.abc import Callable
from typing import Any

UNITS_S: dict[str, float] = {
    "s sec secs second seconds": 1,
    "min mins minute minutes": 60,
    "h hr hrs hour hours": 3600,
    "d day days": 86400,
    "w week weeks": 7 * 86400,
    "y year years": 365 * 86400,
}

_SURROGATE = re.compile("[\ud800-\udfff]")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_LINE_BREAKS = [(character.encode(), b"\\u%04x" % ord(character)) for character in "\x85\u2028\u2029"]
# An escaped backslash, a pair of surrogates, or (in the group) a lone one.
_ESCAPE = re.compile(rb"\\(?:\\|ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(ud[89a-f][0-9a-f]{2}))", re.IGNORECASE)


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    """Not a detector of encodings: those choose one for the whole text, which a single stray byte then garbles."""
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("windows-1252", _as_windows_1252)


def decode_saved(data: bytes) -> str:
    """Text as editors save it: UTF-8, Windows-1252, or UTF-16 with a mark, and any line ending."""
    import webencodings

    text: str = webencodings.decode(data, "utf-8", errors="windows-1252")[0]
    return text.replace("\r\n", "\n").replace("\r", "\n")


def well_formed(text: str) -> str:
    """Join surrogate pairs and replace lone surrogates, which neither UTF-8 nor msgpack can hold."""
    if text.isascii() or not _SURROGATE.search(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def each_text(value: Any, change: Callable[[str], str]) -> Any:
    """A JSON value with every string in it changed, however deep. Keys stay as they are."""
    if isinstance(value, dict):
        return {key: each_text(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [each_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def clip(text: str, limit: int) -> str:
    """Keep `limit` characters, half from each end, and say how many were left out."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[... {len(text) - 2 * half} characters left out ...]\n{text[len(text) - half :]}"


def fenced(body: str, language: str = "") -> str:
    """As a Markdown code block that nothing in `body` can close."""
    fence = "```"
    while fence in body:
        fence *= 2
    return f"{fence}{language}\n{body}\n{fence}"


def printable(text: str) -> str:
    """Show control characters as escapes, so that a terminal does not obey them. Newlines and tabs stay."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    """`printable`, for a place where a newline could forge the next line."""
    return printable(text).replace("\n", "\\n").replace("\t", " ")


def escape_line_breaks(json: bytes) -> bytes:
    """In encoded JSON, since some readers split lines wherever Unicode does."""
    if not json.isascii():
        for character, escape in _LINE_BREAKS:
            json = json.replace(character, escape)
    return json


def replace_lone_surrogates(json: bytes) -> bytes:
    """In encoded JSON, before it is parsed: msgspec and pydantic refuse a whole text for one."""
    if b"\\ud" not in json and b"\\uD" not in json:
        return json
    return _ESCAPE.sub(lambda found: rb"\ufffd" if found[1] else found[0], json)


def duration_s(text: str, units_s: dict[str, float]) -> float | None:
    """pytimeparse2 and humanfriendly take `1M` for a minute, and durationpy knows no `30 days`, so this is ours."""
    if len(text) > 200:
        return None
    unit_s = {name: seconds for names, seconds in units_s.items() for name in names.split()}
    part = r"([0-9]+(?:\.[0-9]+)?) *([a-zA-Z]+) *"
    parts = [(number, unit if unit in unit_s else unit.lower()) for number, unit in re.findall(part, text)]
    if not re.fullmatch(f"({part})+", text) or any(unit not in unit_s for _, unit in parts):
        return None
    return sum(float(number) * unit_s[unit] for number, unit in parts)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def span(seconds: float) -> str:
    """The two largest units: 42s, 3m07s, 5h02m, 12d04h."""
    minutes, seconds = divmod(max(0, int(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days or hours:
        return f"{days}d{hours:02}h" if days else f"{hours}h{minutes:02}m"
    return f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"


def fine_span(seconds: float) -> str:
    """`span`, with tenths under a minute: 0.5s."""
    return span(seconds) if seconds >= 60 else f"{round(seconds, 1):g}s"
