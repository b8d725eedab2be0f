"""The program inside every machine, which runs each call at most once.

A command cannot be taken back, so "ask again" is only safe if somebody remembers what was asked. That is the guest.
It outlives every worker, enters a call's id in its ledger before it starts the call, and keeps the result until the
loop has logged it. A request with a known id joins the running call or gets the kept result. The ledger is in memory
and dies with the guest, so each boot has a new epoch: a call that was sent to an earlier epoch is reported as unknown,
and never run again.

It is started by whatever Python the machine has, so it uses the standard library of 3.9 and nothing else of Perdure.
That is why it has code of its own for frames, text and process trees.
"""
