"""A policy that takes the node with the lowest `price` label, and of those the emptiest."""

import numpy as np


def score(choice):
    prices = np.array([float(price or 0) for price in choice.labels("price")])
    return prices - 1e-6 * choice.free("cpu")
