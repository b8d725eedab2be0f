"""The proxy: the one process through which machines and `fetch` reach the network.

It runs on the host beside the workers, and outlives them as a guest does, so a download survives their death. It speaks
a guest's wire and keeps a guest's ledger, and has an epoch like one. `workers/vm/network.py` starts it when it is first
needed. Each connection has a thread, and nothing is buffered beyond one read.
"""
