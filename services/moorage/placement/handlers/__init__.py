"""Handlers for the commands that no controller owns. They only check and change the state."""
