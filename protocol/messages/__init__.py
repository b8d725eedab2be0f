"""The messages that each process answers, one module a process."""
