"""Benchmarks. `python -m tests.bench [NAME...]` prints each one's figures beside their targets."""
