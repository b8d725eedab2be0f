"""The sessions that the loop has open: appending to their logs, and sending their events to followers."""
