"""The OpenAI-compatible endpoint: a client that sends its whole history each time, mapped onto sessions."""
