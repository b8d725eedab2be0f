"""Keeping configured secrets out of what is logged or sent to a model."""

import re
from collections.abc import Iterable, Sequence
from urllib.parse import unquote

PLACEHOLDER = "[secret masked by Perdure]"


def worth_masking(secrets: Iterable[str]) -> list[str]:
    """Longest first. Stand-ins such as "none" or "lm-studio" protect nothing, and masking them would garble text."""
    real = {secret for secret in secrets if len(secret) >= (8 if any(map(str.isdigit, secret)) else 12)}
    return sorted(real, key=len, reverse=True)


def mask(text: str, secrets: Iterable[str]) -> str:
    for secret in worth_masking(secrets):
        text = text.replace(secret, PLACEHOLDER)
    return text


def mask_bytes(data: bytes, secrets: Iterable[str]) -> bytes:
    for secret in worth_masking(secrets):
        data = data.replace(secret.encode(), PLACEHOLDER.encode())
    return data


HIDDEN = "********"
SECRET_NAME = re.compile("key|token|secret|pass|auth|credential|cookie", re.IGNORECASE)

_NAMED = re.compile(
    rf"""((?:{SECRET_NAME.pattern}|\bsig)[\w-]{{0,40}}(?:=|: ))((?:Bearer |Basic )?[^\s&"']+)""", re.IGNORECASE
)
_RANDOM = re.compile(r"(?<![\w-])(?=[\w-]*\d)[\w-]*[A-Za-z0-9]{20}[\w-]*")


def conceal(text: str) -> str:
    """Hide a URL's user and password, a value whose name says that it is secret, and whatever looks like a key."""
    text = re.sub(r"(?<=://)\S+@|^[^/\s]+:[^/\s]+@", f"{HIDDEN}@", text)
    return _RANDOM.sub(HIDDEN, _NAMED.sub(rf"\1{HIDDEN}", text))


def conceal_arguments(arguments: Sequence[str]) -> list[str]:
    """Also the argument after an option such as `--api-key`."""
    return [
        HIDDEN if re.fullmatch(r"-[\w-]+", before) and SECRET_NAME.search(before) else conceal(argument)
        for before, argument in zip(("", *arguments), arguments, strict=False)
    ]


def url_secrets(url: str) -> list[str]:
    """Its password, or its user if it has no password, and the secret values of its query."""
    user = re.search(r"://([^/]+)@", url)
    found = [user[1].split(":", 1)[-1]] if user else []
    found += [value for _, value in _NAMED.findall(url)]
    return list(dict.fromkeys([*found, *map(unquote, found)]))


def key_line(text: str) -> str:
    """The key in a file or a command's output: the first line that is not blank or a comment, as `pass` prints it."""
    lines = (line.strip().strip("\"'") for line in text.split("\n"))
    return next((line for line in lines if line and not line.startswith("#")), "")
