"""Keeping configured secrets out of what is logged or sent to a model."""

import re
import zlib
from collections.abc import Collection, Iterable, Sequence
from urllib.parse import unquote

PLACEHOLDER = "[secret masked by Perdure]"
TELLING_CHARACTERS = 4  # fewer of a secret's first, in the middle of a word, are most likely that word's

_STAND_IN = re.compile(r"no.?key|not.?(needed|required|used)|dummy|placeholder|your.?(api.?)?key|change.?me", re.I)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SECRET_WORD = re.compile(
    r"(api|access|secret|private)?keys?|\w*(token|secret|password|passwd)s?|pass(phrase)?|pwd|pat|dsn"
)
_SECRET_LAST_WORD = re.compile(r"auth(orization)?|credentials?|cookie|sig(nature)?")
_ABOUT_A_SECRET = re.compile(
    r"\b(file|path|dir|url|uri|endpoint|host|domain|name|user(name)?|email|id|type|method|mode|scopes?|sock|header"
    r"|limit|prefix|(project|public|primary|sort|partition|cache|issue) key)$"
)
_KNOWN_TOKEN = re.compile(
    r"(gh[opsur]_|github_pat_|glpat-|sk[-_]|xox[a-z]-|npm_|pypi-|hf_|A[KS]IA|AIza|eyJ)[\w.-]{16,}"
)
_PATH = re.compile(r"(?!.*[A-Za-z0-9]{16})((~|\.{0,2})/[\w.@ /-]*|[\w./-]+\.(json|pem|key|p12|ya?ml))")


def worth_masking(secrets: Iterable[str]) -> list[str]:
    """Longest first. Stand-ins such as "none" or "lm-studio" protect nothing, and masking them would garble text."""
    real = {
        secret
        for secret in secrets
        if (len(secret) >= 8 if any(map(str.isdigit, secret)) else len(secret) >= 12 and not _STAND_IN.search(secret))
    }
    return sorted(real, key=len, reverse=True)


def is_secret(name: str, value: str) -> bool:
    """For a variable or a header. It goes by whole words: AUTHOR is no AUTH, and a KEY_FILE only says where one is."""
    words = [word.lower() for word in _WORD.findall(name)]
    says_so = any(map(_SECRET_WORD.fullmatch, words)) or any(map(_SECRET_LAST_WORD.fullmatch, words[-1:]))
    by_name = says_so and not _ABOUT_A_SECRET.search(" ".join(words)) and not _PATH.fullmatch(value)
    return by_name or bool(_KNOWN_TOKEN.fullmatch(value.strip()) and _RANDOM.search(value))


def secrets_in(name: str, value: str) -> list[str]:
    found = url_secrets(value) if "://" in value else []
    return [re.sub(r"(?i)^(bearer|basic|token) +", "", value.strip()), *found] if is_secret(name, value) else found


def mask(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted((secret for secret in secrets if secret in text), key=len, reverse=True):
        text = text.replace(secret, PLACEHOLDER) if worth_masking([secret]) else text
    return text


def marks_of(secrets: Iterable[str]) -> list[tuple[int, int]]:
    """Enough for a machine to find each in a file that holds it, and far too little to make it out."""
    return sorted((len(secret), zlib.crc32(secret.encode()) & 0xFFFF) for secret in secrets)


def mask_cut(text: str, secrets: Collection[str]) -> str:
    """For text that goes on unseen: an end that may be the start of a secret is left out."""
    return mask(text[: _doubtful_from(text, secrets)], secrets)


class StreamMask:
    """Masks text that comes in pieces, by holding back an end that may be the start of a secret."""

    def __init__(self, secrets: Collection[str]) -> None:
        self._secrets = secrets
        self._before = ""  # the last few characters that were let through, with which a secret may have begun
        self._held = ""

    def take(self, piece: str) -> str:
        before = self._before
        text = before + self._held + piece
        end = max(len(before), _doubtful_from(text, self._secrets))
        self._before = text[:end][-TELLING_CHARACTERS:]
        self._held = text[end:]
        masked = mask(text[:end], self._secrets)
        return masked[len(before) if masked.startswith(before) else masked.index(PLACEHOLDER) :]

    def rest(self) -> str:
        """When the stream was cut off."""
        held = self._held
        self._held = ""
        return held if len(held) < 2 * TELLING_CHARACTERS else PLACEHOLDER


def _doubtful_from(text: str, secrets: Collection[str]) -> int:
    """Never in the middle of a whole secret."""
    settled = max((text.rfind(secret) + len(secret) for secret in secrets if secret in text), default=0)
    first = len(text)
    for secret in secrets:
        start = text.find(secret[0], max(settled, len(text) - len(secret) + 1), first)
        while start >= 0:
            begins_a_word = not text[start - 1 : start].isalnum()
            if secret.startswith(text[start:]) and (begins_a_word or len(text) - start >= TELLING_CHARACTERS):
                first = start
            start = text.find(secret[0], start + 1, first)
    return first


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
    if user and ":" not in user[1] and not url.startswith(("http", "git+http")):  # a database's user is only a name
        found = []
    found += [value for _, value in _NAMED.findall(url)]
    return list(dict.fromkeys([*found, *map(unquote, found)]))


def key_line(text: str) -> str:
    """The key in a file or a command's output: the first line that is not blank or a comment, as `pass` prints it."""
    lines = (line.strip().strip("\"'") for line in text.split("\n"))
    return next((line for line in lines if line and not line.startswith("#")), "")
