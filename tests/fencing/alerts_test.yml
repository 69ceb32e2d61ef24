rule_files: [../../examples/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'moorage_fences{state="requested"}', values: 0 1 0 0 0 0 0}
      - {series: 'moorage_fences{state="failed"}', values: 0 0 1 1 0 0 0}
      - {series: 'moorage_nodes{state="unreachable"}', values: 1 1 1 1 0 0 0}
      - {series: 'moorage_nodes{state="down"}', values: 0 0 0 0 1 1 1}
      - {series: 'moorage_events_total{type="move_stalled"}', values: _ _ _ _ _ 1 1}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 1m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples: [{labels: '{alertname="MoorageFenceFailed"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="MoorageNodeDown"}', value: 1}
          - {labels: '{alertname="MoorageMoveStalled"}', value: 1}
