"""The placement service: decides each command, and proposes the changes."""
