"""Benchmarks. `python -m tests.bench [NAME...]` prints each one's figures beside their targets.

`BENCH_SCALE=0.1` runs the long ones at a tenth of their size. A missed target is printed; only a failure exits with 1.
"""
