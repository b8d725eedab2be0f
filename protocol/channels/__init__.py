"""What a channel is: the records of its log, and their fold. It is pure."""
