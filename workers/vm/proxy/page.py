"""`python page.py URL ENCODING`: the HTML on stdin as Markdown, or without trafilatura as plain text.

It is a process of its own, so that a hostile page can be given up, and the proxy stays small.
"""

import re
import sys
from html.parser import HTMLParser

_UNSEEN = ("script", "style", "template", "svg", "noscript")
_INLINE = ("a", "abbr", "b", "code", "em", "i", "kbd", "mark", "small", "span", "strong", "sub", "sup", "time", "u")


class _Text(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self._unseen = ""  # the element that is being passed over
        self._is_preformatted = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._unseen = self._unseen or (tag if tag in _UNSEEN else "")
        self._is_preformatted |= tag == "pre"
        self._part(tag)

    def handle_endtag(self, tag: str) -> None:
        self._unseen = "" if tag == self._unseen else self._unseen
        self._is_preformatted &= tag != "pre"
        self._part(tag)

    def handle_data(self, data: str) -> None:
        if not self._unseen:
            self.pieces.append(data if self._is_preformatted else re.sub(r"\s+", " ", data))

    def _part(self, tag: str) -> None:
        if tag not in _INLINE:
            self.pieces.append(" " if tag in ("td", "th") else "\n")


def plain_text(html: str) -> str:
    parser = _Text()
    parser.feed(html)
    parser.close()
    lines = (line.rstrip() for line in "".join(parser.pieces).split("\n"))
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()


def markdown(html: str | bytes, url: str) -> str | None:
    """The page's main content, if there is any."""
    try:
        import trafilatura
    except ImportError:
        return None
    return trafilatura.extract(html, url=url, output_format="markdown", include_links=True, favor_recall=True)


if __name__ == "__main__":
    data = sys.stdin.buffer.read()
    text = data.decode(errors="replace")
    sys.stdout.buffer.write(
        (markdown(text if sys.argv[2] else data, sys.argv[1]) or plain_text(text)).encode(errors="replace")
    )
