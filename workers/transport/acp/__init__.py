"""The Agent Client Protocol: requests become messages to the loop, and its events become frames."""
