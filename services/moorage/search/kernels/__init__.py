"""The compiled loops that fit, filter and score nodes."""
