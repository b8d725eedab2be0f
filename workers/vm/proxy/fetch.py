"""The `fetch` tool. Each redirect is judged as the first URL was, and the whole has a limit in time and in size."""

import json
import re
import socket
import subprocess
import sys
import threading
import time
import zlib
from contextlib import suppress
from email.message import Message
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, urljoin, urlsplit

import h11
import webencodings

from ....protocol.messages.visits import Visit, facts_of
from ....protocol.rules.hosts import DEFAULT_PORTS, Host
from ....protocol.rules.judgement import judge
from ....protocol.rules.parts import Place
from ....protocol.session.records import Call
from ....protocol.session.tools import UNTRUSTED, Fetch
from ....protocol.settings import Settings, Tools
from ....protocol.text import decode_saved
from ..guest.processes import readable
from ..guest.tool import Context, Flag, Refusal, Result, packed
from .gate import Gate, Stopped, secured, unreachable
from .http import Peer, header_values

FETCH_S = 30.0  # for all requests together
CONVERT_S = 20.0
MAX_REDIRECTS = 10
MAX_BYTES = 5 * 1024 * 1024
SHOWN_CHARACTERS = 20_000  # of the first part
ERROR_CHARACTERS = 2000  # of the page that comes with an error

_PAGE = Path(__file__).with_name("page.py")
_REDIRECTS = (301, 302, 303, 307, 308)
_TEXT = re.compile(r"text/.*|.*[/+](json|xml|javascript|yaml|toml|x-sh|x-ndjson)|application/octet-stream")
_RESERVED = "%/:=&?~#+!$,;'@()*[]"
_ACCEPT = "text/markdown, text/html;q=0.9, text/*;q=0.8, */*;q=0.5"


class _Got(NamedTuple):
    response: h11.Response
    body: bytes
    cut: str  # why the body is not whole, or ""

    def header(self, name: bytes) -> str:
        return "".join(header_values(self.response.headers, name)[:1])


def fetch(context: Context, url: str, gate: Gate, rules: list[str]) -> Result:
    began = time.monotonic()
    download = _Download(context, gate)
    try:
        url, got = download.follow(url.strip(), rules)
        result = _result(context, url, got)
    except Refusal as refusal:
        result = {"status": "error", "text": str(refusal), "facts": {}}
    finally:
        download.done.set()
    if context.interrupted.is_set:
        result = {"status": "cancelled", "text": "The download was cancelled.", "facts": {}}
    result["facts"] |= {"seconds": round(time.monotonic() - began, 3), **facts_of(list(download.visits.values()))}
    return result


class _Download:
    def __init__(self, context: Context, gate: Gate) -> None:
        self.done = Flag()
        self.visits: dict[tuple[str, str], Visit] = {}
        self._context = context
        self._gate = gate
        self._connection: socket.socket | None = None
        self._is_over = False
        threading.Thread(target=self._end_in_time, daemon=True).start()

    def follow(self, url: str, rules: list[str]) -> tuple[str, _Got]:
        for _ in range(1 + MAX_REDIRECTS):
            host = Host.of_url(url)
            try:
                got = self._get(url, host)
            except Stopped as stopped:
                self._enter(host, stopped)
                advice = f"It leads to {url[:500]}, and {host} is not allowed. To ask the user, fetch that URL."
                raise Refusal(stopped.why or advice) from None
            if got.response.status_code not in _REDIRECTS or not got.header(b"location"):
                return url, got
            url = self._next(url, got.header(b"location"), rules)
        raise Refusal(f"It redirects more than {MAX_REDIRECTS} times, perhaps in a circle.")

    def _next(self, url: str, location: str, rules: list[str]) -> str:
        try:
            url = urljoin(url, quote(location, safe=_RESERVED, encoding="latin-1"))
            Host.of_url(url)
        except ValueError:
            raise Refusal(f"It redirects to {location[:200]!r}, which cannot be fetched.") from None
        call = Call("", Fetch.tool_name, json.dumps({"url": url}))
        if judge(call, Place(self._context.workspace), Settings(tools=Tools(deny=tuple(rules))), {}).action == "deny":
            raise Refusal(f"It redirects to {url[:500]}, which a rule keeps from being fetched unasked.")
        return url

    def _get(self, url: str, host: Host) -> _Got:
        parts = urlsplit(url)
        way = self._gate.connect(host, is_plain_http=parts.scheme == "http")
        self._enter(host)
        target = quote((parts.path or "/") + (parts.query and f"?{parts.query}"), safe=_RESERVED)
        authority = str(host).removesuffix(f":{DEFAULT_PORTS[parts.scheme]}")
        named = {"Host": authority, "User-Agent": "Perdure", "Accept": _ACCEPT, "Accept-Encoding": "gzip"}
        headers = [(name.encode(), value.encode()) for name, value in named.items()] + (way.proxy_headers or [])
        if way.proxy_headers is not None:
            target = f"http://{authority}{target}"
        with way.socket, way.socket.dup() as self._connection:
            try:
                if self._is_over:
                    raise TimeoutError
                with way.socket if parts.scheme == "http" else secured(way.socket, host) as connection:
                    server = Peer(connection, h11.CLIENT)
                    server.send(h11.Request(method="GET", target=target, headers=headers))
                    server.send_body([])
                    response = server.head(h11.Response)
                    return _Got(
                        response, *((b"", "") if response.status_code in _REDIRECTS else self._read(server, response))
                    )
            except (OSError, h11.ProtocolError) as error:
                why = f"it did not answer within {FETCH_S:g} s" if self._is_over else "it gave no valid HTTP response"
                raise unreachable(host, ConnectionError(why)) from error

    def _read(self, server: Peer, response: h11.Response) -> tuple[bytes, str]:
        is_packed = header_values(response.headers, b"content-encoding") == ["gzip"]
        unpacker = zlib.decompressobj(zlib.MAX_WBITS + 16)
        body = bytearray()
        cut = ""
        try:
            for piece in server.body():
                body += unpacker.decompress(piece, MAX_BYTES + 1 - len(body)) if is_packed else piece
                if len(body) > MAX_BYTES:
                    return bytes(body[:MAX_BYTES]), f"it is over {MAX_BYTES >> 20} MiB"
                if unpacker.eof:
                    break
        except (OSError, h11.ProtocolError, zlib.error):
            cut = "the server broke off"
        return bytes(body), f"it took over {FETCH_S:g} s" if self._is_over else cut

    def _enter(self, host: Host, stopped: Stopped | None = None) -> None:
        visit = self._gate.enter(host, stopped)
        self.visits[visit.host, visit.outcome] = visit

    def _end_in_time(self) -> None:
        readable([self.done, self._context.interrupted], FETCH_S)
        self._is_over = True
        with suppress(OSError):
            if self._connection:
                self._connection.shutdown(socket.SHUT_RDWR)


def _result(context: Context, url: str, got: _Got) -> Result:
    status = got.response.status_code
    is_ok = 200 <= status < 300
    lines = [UNTRUSTED, f"[From {url[:500]}{'' if is_ok else f', with the HTTP status {status}'}.]"]
    if got.cut:
        lines.append(f"[This is only its beginning, since {got.cut}.]")
    whole = "\n".join([*lines, "", _text_of(url, got).strip() or "[It has no text.]"])
    shown = whole[: min(context.room, SHOWN_CHARACTERS if is_ok else ERROR_CHARACTERS)]
    result = {"status": "ok" if is_ok else "error", "text": shown, "facts": {"bytes": len(got.body)}}
    return result if shown == whole else result | {"overflow": packed(whole.encode()), "cut_at": len(shown)}


def _text_of(url: str, got: _Got) -> str:
    header = Message()
    header["Content-Type"] = got.header(b"content-type")
    kind = header.get_content_type()
    encoding = webencodings.lookup(header.get_content_charset(""))
    text: str = webencodings.decode(got.body, encoding)[0] if encoding else decode_saved(got.body)
    if not _TEXT.fullmatch(kind) or "\0" in text[:SHOWN_CHARACTERS]:
        raise Refusal(f"It is no text, but {kind[:80]} (HTTP {got.response.status_code}). Download it with run.")
    if kind not in ("text/html", "application/xhtml+xml"):
        return text
    try:
        argv = [sys.executable, "-P", str(_PAGE), url, "utf-8" if encoding else ""]
        page = text.encode() if encoding else got.body  # which may name its encoding itself
        return subprocess.run(argv, input=page, capture_output=True, timeout=CONVERT_S, check=True).stdout.decode()
    except subprocess.SubprocessError:
        raise Refusal(f"The page could not be turned into text within {CONVERT_S:g} s.") from None
