"""Each controller owns some tables and their timers, and reacts to changes in the state."""
