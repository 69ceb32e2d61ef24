"""Rolling maintenance: a client that drains nodes in waves, and runs a command for each."""
