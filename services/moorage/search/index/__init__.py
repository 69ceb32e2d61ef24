"""The nodes, their devices and the tag counts as arrays, kept in step with the state."""
