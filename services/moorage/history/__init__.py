"""When and why each request and node changed: a bounded store of events. No I/O happens here."""
