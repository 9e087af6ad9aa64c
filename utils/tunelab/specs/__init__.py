"""Plain frozen values: what to serve, what to send, and on what."""
