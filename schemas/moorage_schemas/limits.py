"""Every stated limit on a command. Each is set well above real use."""

MAX_RECORD_BYTES = 512 * 1024
MAX_NAME_CHARACTERS = 1024
MAX_COUNT = 100_000
MAX_TAGS = 256
MAX_TAINTS = 256
MAX_LABELS = 512
MAX_RESOURCES = 64
MAX_META_BYTES = 16 * 1024
MAX_DEVICES = 128
MAX_CLAIMS = 16
MAX_CLAIM_KINDS = 16
MAX_CORES = 4096
MAX_CORE_NUMBER = MAX_CORES - 1

MAX_FACTS = 4096
"""The storage pools, networks or features of one node or one request."""

MAX_VOLUMES = 256
MAX_LOCAL_VOLUMES = 20_000
MAX_DEFINITION_CHARACTERS = 64 * 1024

MAX_ANNOUNCED_BYTES = 64 * 2**20
"""A command's members, times the id, tenant, resources, devices and meta in each one's event."""

MAX_OVERCOMMIT = 100
"""The largest amount times this still fits a 64-bit integer many times over."""

MIN_CORE_SPEED = 0.01
MAX_CORE_SPEED = 1_000_000
"""ECU per core. At the least speed, the largest `ecu` costs no more than an overcommitted node."""

MAX_RULES = 4096
"""Rules in one request, counted at every level, the `any` and `all` around them aside."""

MAX_RULE_NESTING = 32
"""Levels of `any` and `all`."""

MAX_SPEC_CHARACTERS = 32 * 1024
MAX_SPEC_ITEMS = 1024

MAX_SPEC_NESTING = MAX_RULE_NESTING - 1
"""Levels of AND and OR. Several targets in one test take a level of their own."""

MAX_SPEC_EXPANDED_CHARACTERS = 4 * 2**20
"""All the requests that one spec stands for, each with its own copy of the resources."""

MAX_PRIORITY = 10**9
"""Above zero or below it."""

MAX_RULE_VALUES = 10_000
"""Names in one rule's `in`, `not_in` or `tenants`."""

MAX_RULE_BOUND = 1_000_000_000
"""The `min` or `max` of a cardinality rule, or a `max_skew`."""

MAX_NODES_DOWN = 100_000
"""Names in one `node_down`."""

MAX_MOVES = 1_000_000_000
"""Any budget of moves."""

MAX_WEIGHT = 10**12
"""A tenant's weight, or a price or a threshold of unevenness."""

MIN_TENANT_WEIGHT = 1e-12
"""A share divided by this is still a finite number."""

MAX_MOVE_NUMBER = 2**53

MAX_NESTING = 32
"""Levels of objects and lists in `meta`, the only field of free shape."""

MAX_QUANTITY_CHARACTERS = 64

MAX_AMOUNT = 8 * 10**15
"""Bytes or thousandths. Up to here, each thousandth of a unit has a 64-bit float of its own."""

MIN_BYTES = 2**20
"""Less memory or disk than this, but more than none, is taken for a forgotten unit."""

MAX_AT_SECONDS = 10**11
"""Room for any Unix time in seconds, but not for one in milliseconds."""

MAX_TASKS = 100_000
MAX_BATCH_CELLS = 2**23
"""Tasks times machines."""

MAX_TASK_TIME = 10**15
MAX_SOLVE_SECONDS = 600
MAX_SOLVE_STEPS = 10**12
MAX_SEED = 2**32 - 1
MAX_BATCH_PARTS = 1024

MAX_OPEN_BATCHES = 64
MAX_OPEN_BATCH_CHARACTERS = 128 * 2**20
"""In one pool, of the batches that are arriving or being solved."""

MAX_FAILURES = 8
MAX_EXPECTED_SIZES = 4096
MAX_DETAIL_CHARACTERS = 16_384

MAX_TOKENS = 100_000
MAX_TEAMS = 100
"""Tokens that have Kafka topics."""
MAX_MEMBERS_OF_A_TENANT = 10**9
"""The highest `max_members`."""

MAX_WAITING_REQUESTS = 1_000_000
MAX_TENANTS = 100_000
MAX_TENANT_LEVELS = 16
"""In one pool. The second counts those that have been given a weight or a quota."""
