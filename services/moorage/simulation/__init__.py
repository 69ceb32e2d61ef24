"""Replays a workload through the real services on a virtual clock."""
