"""How to find a node: columns of integers, and the kernels that scan them."""
