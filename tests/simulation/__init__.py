"""The real loop, link, server and dispatch code on a fake clock, disk, model and network, driven by a seed.

A seed gives a workload. It is run once undisturbed, to count its writes, syncs and sends, and then once for each
of those with a fault at that very point. As many other seeds get one fault at a random point. After every run
the promises are audited. One seed in ten has routines, and another has channels.

    python -m tests.simulation --schedules 100000
    python -m tests.simulation --routines
    python -m tests.simulation --channels
    python -m tests.simulation --replay 17:42:power
"""
