"""Channels against real servers on loopback: Synapse for Matrix, and ntfy for Apprise."""
