"""Routines: work that starts itself.

Each has a file, which people own, and a log, which the loop owns. A slot or a delivery is synced to that log first.
It then becomes a keyed prompt to a session, like any other, and what came of it is copied back. Every step can be taken
twice, so a new loop only reads the logs and goes on.

    service     finds the files, keeps the time, and answers requests
    runner      one routine: loads it, and takes the steps that `decide/routines.py` gives
    definition  its file and secret, as they were last read
    open_log    its log, open for appending
    runs        what passes between a routine and a session
    asking      the `schedule` tool
    pruning     deletes old runs
"""
