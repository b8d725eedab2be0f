from .phone import phone  # noqa: F401
