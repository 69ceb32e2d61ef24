"""What the tests of the decision core share: a harness, a naive model and random workloads."""
