"""Sending ended turns to an OpenTelemetry collector."""
