"""Commands kept for features that are not built yet. Using one is refused, never ignored.

To add a feature, add its model and take the name out of here.
"""

COMMANDS = {"schedule"}
