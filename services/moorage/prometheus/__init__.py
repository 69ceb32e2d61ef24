"""The adapter that reads what members use from Prometheus, and reports it to a pool."""
