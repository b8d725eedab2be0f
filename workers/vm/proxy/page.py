"""`python page.py URL ENCODING`: the HTML on stdin as Markdown, or without trafilatura as plain text.

It is a process of its own, so that a hostile page can be given up, and the proxy stays small.
"""

import re
import sys
from contextlib import suppress
from html.parser import HTMLParser
from urllib.parse import urljoin

MIN_SHARE = 0.4  # of a page's text
EXTRACTED = "[This is the page's main content. Menus, notes in its margins and some formatting are left out.]"

_UNSEEN = ("script", "style", "template", "svg", "noscript")
_INLINE = ("a", "abbr", "b", "code", "em", "i", "kbd", "mark", "small", "span", "strong", "sub", "sup", "time", "u")


class _Text(HTMLParser):
    def __init__(self, url: str) -> None:
        super().__init__()
        self._url = url
        self._link = ""
        self.pieces: list[str] = []
        self.linked_characters = 0
        self._unseen = ""  # the element that is being passed over
        self._is_preformatted = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._unseen = self._unseen or (tag if tag in _UNSEEN else "")
        self._is_preformatted |= tag == "pre"
        if tag == "a" and (target := dict(attrs).get("href")) and not target.startswith("#"):
            with suppress(ValueError):
                self._link = urljoin(self._url, target)
        self._part(tag)

    def handle_endtag(self, tag: str) -> None:
        self._unseen = "" if tag == self._unseen else self._unseen
        self._is_preformatted &= tag != "pre"
        if tag == "a":
            link, self._link = self._link, ""
            if self._url and link.startswith("http"):
                self.handle_data(f" <{link}>")
        self._part(tag)

    def handle_data(self, data: str) -> None:
        if not self._unseen:
            self.linked_characters += len(data.strip()) if self._link else 0
            self.pieces.append(data if self._is_preformatted else re.sub(r"\s+", " ", data))

    def _part(self, tag: str) -> None:
        if tag not in _INLINE:
            self.pieces.append(" " if tag in ("td", "th") else "\n")


def _read(html: str, url: str) -> tuple[str, int]:
    parser = _Text(url)
    parser.feed(html)
    parser.close()
    lines = (line.rstrip() for line in "".join(parser.pieces).split("\n"))
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip(), parser.linked_characters


def plain_text(html: str, url: str) -> str:
    """All of it, with each link's address after its words."""
    return _read(html, url)[0]


def convert(data: bytes, url: str, *, is_utf_8: bool) -> str:
    """Extraction is for articles. An index, or a page of which it keeps little, is given whole."""
    html = data.decode(errors="replace")
    words, linked_characters = _read(html, "")
    main = markdown(html if is_utf_8 else data, url) or ""
    if len(main) > MIN_SHARE * len(words) and linked_characters < len(words) / 2:
        return f"{EXTRACTED}\n\n{main}"
    return plain_text(html, url)


def markdown(html: str | bytes, url: str) -> str | None:
    """The page's main content, if there is any."""
    try:
        import trafilatura
    except ImportError:
        return None
    return trafilatura.extract(html, url=url, output_format="markdown", include_links=True, favor_recall=True)


if __name__ == "__main__":
    converted = convert(sys.stdin.buffer.read(), sys.argv[1], is_utf_8=bool(sys.argv[2]))
    sys.stdout.buffer.write(converted.encode(errors="replace"))
