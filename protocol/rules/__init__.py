"""What a call may do, by the rules of the settings and the standing answers of its session. All of it is pure."""
