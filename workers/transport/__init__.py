"""The transport worker: translates ACP and HTTP to frames and back, and keeps nothing."""
