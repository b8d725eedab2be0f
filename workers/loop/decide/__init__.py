"""Every decision of the loop. Pure: the state and a few observations go in, and steps or records come out."""
