"""Names kept for features that are not built yet. Using one is refused, never ignored.

To add a feature, give its model the field (or add the model) and take the name out of here.
"""

COMMANDS = {"update", "resize", "place_spec", "tenant", "schedule"}
RULE_KINDS = {"spread", "any", "all"}
RULE_FIELDS = {"soft"}
RESOURCES = {"ecu"}
FIELDS = {
    "node": {"overcommit", "core_speed", "devices", "taints"},
    "place": {
        *("priority", "evictable", "expires_in"),
        *("cores", "io", "devices", "tolerates"),
    },
    "adopt": {"priority", "evictable", "cores", "devices"},
    "configure": {"patience", "default_resources"},
}
