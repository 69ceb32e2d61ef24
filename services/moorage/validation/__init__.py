"""The validation service: replays proposals, and announces only what holds."""
