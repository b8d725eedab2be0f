"""The loop worker: drives turns, and is the only writer of the session logs."""
