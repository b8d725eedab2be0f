"""Every decision of a channel: what a message asks for, and what is sent. It is pure."""
