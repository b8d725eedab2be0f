"""`@path` in a message. The words are sent as they were typed, and each file that they name goes with them.

Most `@` in pasted text name no file: addresses, decorators, packages, diffs. So only what is there is attached, and
what is not there gets a note only if it looks like a path.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from ...protocol.client.attachments import MAX_COMPARED_NAMES, locate, nearest_file, read_file, read_files
from ...protocol.errors import PerdureError
from ...protocol.messages.attached import Attached
from ...protocol.messages.loop import check_prompt
from ...protocol.text import one_line

MAX_MENTIONS = 200  # different ones that are looked for in one message
MAX_OFFERS = 200
CLOSE = 0.85  # how like a file's name a bare word must be to pass for a slip

_START = r"""(?<![^\s(\[,"'“‘])@(?!@)(?!(?<=["']@)/)"""  # "@/lib" is an import in JavaScript
_BARE = r"(?:\\[^\n]|(?!,@)[^\s\\])"
_MENTION = re.compile(rf"""{_START}(?:"([^"\n]{{1,1024}})"|'([^'\n]{{1,1024}})'|({_BARE}{{1,1024}}))""")
_BEGUN = re.compile(rf"""{_START}(?:"([^"\n]*)|'([^'\n]*)|(?!["'])({_BARE}*))\Z""")
_PUNCTUATION = re.compile(r"""(?:['’]s|:[0-9]+(?:-[0-9]+)?|[.,;:!?)\]}"'”’…。，])\Z""")
_ESCAPE = re.compile(r"\\(.)")
# Any suffix would take `@app.get`, `@jax.jit` and `@ann.lee` for files.
_LIKE_A_PATH = re.compile(
    r"^(?:\.\.?|~)/|\.(?:txt|md|rst|log|csv|tsv|jsonl?|ya?ml|toml|ini|cfg|conf|env|lock|xml|html?|css|sql|diff|patch"
    r"|py|ipynb|[jt]sx?|go|rs|rb|java|kt|swift|php|sh|[ch]|[ch]pp|cs|tex|png|jpe?g|gif|webp|svg|pdf|docx?|xlsx?)\Z",
    re.IGNORECASE,
)


class Mentioned(NamedTuple):
    files: dict[str, Attached]  # by name
    notes: list[str]  # on what was meant as a file and is not attached


def read_mentions(typed: str, workspace: str) -> Mentioned:
    """A file that is there and cannot be attached is an error, since the message is likely to be about it."""
    mentioned = Mentioned({}, [])
    mentions = list({found[0]: found for found in _MENTION.finditer(typed)}.values())
    seen: set[str] = set()
    for found in mentions[:MAX_MENTIONS]:
        quoted = found[1] or found[2]
        names = [quoted] if quoted else list(_without_punctuation(_ESCAPE.sub(r"\1", found[3])))
        name = next((name for name in names if os.path.exists(locate(name, workspace))), None)
        if name is None:
            mentioned.notes.extend(_missing(names[-1], workspace, is_quoted=bool(quoted)))
        elif not os.path.isfile(place := os.path.realpath(locate(name, workspace))):
            kind = "a folder" if os.path.isdir(place) else "no regular file"
            mentioned.notes.append(f"@{one_line(name)} is {kind}, so it is not attached.")
        elif place not in seen:
            seen.add(place)
            mentioned.files[name] = _read(name, workspace)
            check_prompt(typed, *read_files(mentioned.files.values()))
    if len(mentions) > MAX_MENTIONS:
        mentioned.notes.append(f"Only the first {MAX_MENTIONS} words with an @ were looked for as files.")
    return mentioned


def completions(before_cursor: str, workspace: str) -> Iterator[tuple[str, int]]:
    """Each way to go on with the path after an `@`, and how many of the typed characters it replaces."""
    if not (found := _BEGUN.search(before_cursor[-1024:])):
        return
    quote = found[0][1] if found[3] is None else ""
    begun = found[0][2:] if quote else _ESCAPE.sub(r"\1", found[3])
    folder, slash, start = begun.rpartition("/")
    offers: list[str] = []
    with suppress(OSError, ValueError), os.scandir(locate(folder + slash, workspace)) as entries:
        fitting = (entry for entry in entries if entry.name.startswith(start) and entry.name.isprintable())
        offers = [entry.name + "/" * os.path.isdir(entry) for entry in islice(fitting, MAX_COMPARED_NAMES)]
    for offer in sorted(one for one in offers if start or not one.startswith("."))[:MAX_OFFERS]:
        path = folder + slash + offer
        if quote:
            yield quote + path + ("" if offer.endswith("/") else quote), len(found[0]) - 1
        else:
            yield re.sub(r"""[\s\\"']|^@""", r"\\\g<0>", path), len(found[0]) - 1


def _without_punctuation(name: str) -> Iterator[str]:
    """The longest first, since a file's name may itself end in a bracket."""
    yield name
    while name := _PUNCTUATION.sub("", name) if _PUNCTUATION.search(name) else "":
        yield name


def _missing(name: str, workspace: str, *, is_quoted: bool) -> Iterator[str]:
    folder = os.path.dirname(name)
    is_path = is_quoted or _LIKE_A_PATH.search(name) or (folder.strip("/") and os.path.isdir(locate(folder, workspace)))
    meant = nearest_file(name, workspace) if is_path else nearest_file(name, workspace, CLOSE)
    if is_path or meant:
        hint = f" Did you mean {meant}?" if meant else ""
        yield one_line(f"There is no file {name}, so it is not attached.{hint}")


def _read(name: str, workspace: str) -> Attached:
    try:
        return read_file(name, workspace)
    except PerdureError as error:
        hint = f"{error.problem.hint} The message was not sent; without the @, it only names the file."
        raise PerdureError(error.problem.type, error.problem.message, hint) from None
