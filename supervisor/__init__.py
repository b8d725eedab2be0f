"""Keeps the workers running, and holds what acts on a whole stack."""
