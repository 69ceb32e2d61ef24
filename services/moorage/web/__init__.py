"""HTTP and the console. They pass commands on and show the state; they decide nothing."""
