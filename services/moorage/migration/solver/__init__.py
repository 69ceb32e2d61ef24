"""The cheapest moves among some nodes, by integer programming."""
