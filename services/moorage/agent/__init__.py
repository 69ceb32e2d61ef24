"""The node agent: runs on a host what the pool has placed there."""
