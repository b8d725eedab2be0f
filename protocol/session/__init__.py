"""What a session is: its records, and the state that they fold into. Pure: no disk, clock or socket."""
