"""OAuth for MCP servers on HTTP. A person logs in once, with `interactive`; `oauth` then keeps that login alive.

The protocol is the `mcp` package's, taken one step at a time. Its own keeper of tokens is not used, since that locks
with a lease, which a killed process leaves in the way for over a minute. `store` locks through the kernel.
"""
