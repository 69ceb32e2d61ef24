"""HTTP and the dashboard. They pass commands on and show the state; they decide nothing."""
