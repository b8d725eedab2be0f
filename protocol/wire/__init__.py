"""How processes talk: frames, the link that asks again, and the sockets under it."""
