"""Moorage: a placement scheduler for VMs and containers."""
