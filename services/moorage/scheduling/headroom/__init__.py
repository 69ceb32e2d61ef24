"""Keeps room for the work of failed nodes, and restarts that work in it."""
