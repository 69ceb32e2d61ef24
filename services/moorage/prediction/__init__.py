"""Predictions. Each sends real commands to the real controllers, on a trial of the state."""
