"""Asking the model: building a request, sending it, and logging what came of it."""
