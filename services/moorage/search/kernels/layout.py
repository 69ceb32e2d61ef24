"""Where things stand in the arrays that pass between Python and the kernels."""

BLOCK = 64
"""The least key of each block of nodes follows the keys themselves."""
STRIDE = 8 * BLOCK
"""The nodes that are scored in one run."""
STALE_PART = 16
"""Keys are all scored afresh after as many changes as one in so many nodes."""

# A key: the penalty for soft rules, a bit for an imperfect fit, the score, then the slot.
SLOT_BITS = 20
SLOTS = (1 << SLOT_BITS) - 1
SCORE_BITS = 27
SCORE_SCALE = 1 << 20
IMPERFECT = 1 << (SLOT_BITS + SCORE_BITS)
PENALTY = IMPERFECT << 1
WORST_PENALTY = (1 << 13) - 1
NOWHERE = (1 << 62) - 1
UNSETTLED = -1

# Rows of the columns that are always there. The rest are free amounts and codes of domains.
OPEN, NOTHING, MEMBERS, PACE, EXTRAS, FIXED_ROWS = range(6)

# A query: where its parts begin, pairs of a row and an amount, claims, amounts by pace, and two
# programs. What comes before the second program is its shape. An amount below zero stands for
# those by pace. `COARSE` is the row of the widest scope that the second program reads, if any.
CLAIMS, BY_PACE, STATIC, DYNAMIC, STACK, MOST_COPIES, LEAST_PENALTY, COARSE, DEMANDS = range(9)

# A program is in postfix order. Each test leaves on the stack how far it is from holding.
WITHIN = 0  # row, counts, low, high; the counts of those leaving have the negated id
RESIDENT = 1  # row, counts, the counts of those who insist, high
AMONG = 2  # row, wanted, how many codes, the codes in order
REQUIRE = 3  # the number of the rule
PREFER = 4
EITHER, BOTH = 5, 6

# A policy: its terms, and the rows that its sizes name.
SIGN, PERFECT_FIT, BY_FULLEST, EXTRA_WEIGHT, SAMPLING = range(5)
SIZES, DEVICE_SIZES, ROWS, FLOORS = range(5, 9)
POLICY_TERMS = FLOORS + 4
"""At `FLOORS`, for CPU and memory: the row of what is free, and that of its floors or 0."""
# Then each size that has a price: these, and its inverse amounts.
PRICE, NEARLY, PRICED_TERMS = range(3)
# Then each size that claims a device: these, and its inverse amounts.
WORTH, SIZE_KIND, SIZE_FIELD, SIZE_AMOUNT, SIZE_UNIT, SIZE_TERMS = range(6)
NUDGE = 1e-3
"""Keeps a whole number of copies from rounding down."""
