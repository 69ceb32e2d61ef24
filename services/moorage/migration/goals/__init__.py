"""What moves are wanted for: a module for each goal."""
