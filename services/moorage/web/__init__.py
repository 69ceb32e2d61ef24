"""HTTP and the dashboard. They pass commands on and show the books; they decide nothing."""
