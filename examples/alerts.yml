# Alert rules for Prometheus: list this file under `rule_files`. docs/monitoring.md explains the metrics.
groups:
  - name: moorage
    rules:
      - alert: MoorageFenceFailed
        expr: sum(moorage_fences{state="failed"}) > 0
        labels: {severity: critical}
        annotations:
          summary: A silent node could not be powered off, so its work has not restarted.
      - alert: MoorageFenceUnanswered
        expr: sum(moorage_fences{state="requested"}) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: A node is to be fenced, and no fencer has acted.
      - alert: MoorageNodeUnreachable
        expr: sum(moorage_nodes{state="unreachable"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Nodes are silent and not fenced. Their work may not be running.
      - alert: MoorageNodeDown
        expr: sum(moorage_nodes{state="down"}) > 0
        labels: {severity: warning}
        annotations:
          summary: A node is down, and stays so until someone brings it back.
      - alert: MoorageWouldNotSurvive
        expr: max(moorage_pools{survives="no"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A pool could not restart its work after a failure. See `moorage status`.
      - alert: MoorageMoveStalled
        expr: |
          sum(increase(moorage_events_total{type="move_stalled"}[30m])) > 0
          or sum(moorage_events_total{type="move_stalled"} unless moorage_events_total offset 30m) > 0
        labels: {severity: warning}
        annotations:
          summary: A move has stalled, and only a person can settle it.
      - alert: MoorageDrift
        expr: sum(moorage_drift_members) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: What runs differs from the records. See `moorage nodes --drift`.
      - alert: MoorageFallsBehind
        expr: max by (service) (moorage_lag_records) > 1000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.service }} service is not keeping up.
      - alert: MoorageAbsent
        expr: absent(moorage_nodes)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No Moorage process is being scraped, so no other alert can fire.
