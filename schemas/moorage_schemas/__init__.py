"""The messages that producers send to Moorage and that consumers receive from it."""
