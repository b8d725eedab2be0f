"""Keeps a server's own credentials out of what it says."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from urllib.parse import parse_qsl, urlsplit

from ....protocol.settings import Server
from ....protocol.settings.redact import is_secret
from ....protocol.text import well_formed

MIN_SECRET = 8  # a shorter value, such as "true", would be masked all over ordinary text

_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
_NAMED_VALUE = re.compile(r"-*([\w-]+)(?:=|: ?)(?!//)(.+)", re.DOTALL)
_SCHEME = re.compile(r"^(bearer|basic|token) +", re.I)


class Mask:
    """Call it on any text from the server: the result is well formed, and names each secret in place of its value."""

    def __init__(self, settings: Server) -> None:
        secrets = [(name, value) for name, value in _named_values(settings) if is_secret(name, value)]
        secrets += [*settings.filled.secrets.items(), ("client_secret", settings.client_secret)]
        for text in (settings.url, *settings.args, *settings.env.values()):
            secrets += [("password", password) for password in _URL_PASSWORD.findall(text)]
        secrets += [(name, value) for name, value in _options(settings.args) if is_secret(name, value)]
        self._names: dict[str, str] = {}
        self.learn(secrets)

    def learn(self, secrets: Iterable[tuple[str, str]]) -> None:
        """Each with its name."""
        for name, value in secrets:
            secret = _SCHEME.sub("", value.strip())
            for form in (secret, json.dumps(secret)[1:-1], *secret.splitlines()):  # stderr is masked line by line
                if len(form) >= MIN_SECRET:
                    self._names[form] = name
        self._pattern = re.compile("|".join(map(re.escape, sorted(self._names, key=len, reverse=True))))

    def __call__(self, text: str) -> str:
        text = well_formed(text)
        return self._pattern.sub(lambda match: f"[masked: {self._names[match[0]]}]", text) if self._names else text


def _options(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    """`--name value` and `--name=value`. A value may itself be a header or a variable, as Docker takes one."""
    for before, argument in pairwise(("", *arguments)):
        if before.startswith("-") and "=" not in before and not argument.startswith("-"):
            yield before.lstrip("-"), argument
        if named := _NAMED_VALUE.fullmatch(argument):
            yield named[1], named[2]


def _named_values(settings: Server) -> list[tuple[str, str]]:
    try:
        query = parse_qsl(urlsplit(settings.url).query)
    except ValueError:
        query = []
    return [*settings.env.items(), *settings.headers.items(), *query]
