"""Names kept for features that are not built yet. Using one is refused, never ignored.

To add a feature, give its model the field (or add the model) and take the name out of here.
"""

COMMANDS = {"update", "place_spec", "tenant", "schedule"}
RULE_KINDS = {"spread", "any", "all"}
FIELDS = {
    "node": {"taints"},
    "place": {"priority", "evictable", "expires_in", "tolerates"},
    "adopt": {"priority", "evictable"},
    "configure": {"patience"},
}
