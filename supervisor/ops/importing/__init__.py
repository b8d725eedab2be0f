"""Conversations from other programs as the records of sessions, and back."""
