"""What a routine is: its definition, its schedule, and the records and state of its log. All of it is pure."""
