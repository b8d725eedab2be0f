"""Keeping configured secrets out of what is logged or sent to a model."""

from collections.abc import Iterable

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
