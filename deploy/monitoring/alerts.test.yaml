# promtool test rules alerts.test.yaml
rule_files: [alerts.yaml]
tests:
  - name: all is well
    interval: 1m
    input_series:
      - {series: 'repot_leader{job="repot",instance="a"}', values: 1x180}
      - {series: 'repot_leader{job="repot",instance="b"}', values: 0x180}
      - {series: 'repot_sync_phase{sync="a",phase="Ready"}', values: 1x180}
      - {series: 'repot_sync_phase{sync="a",phase="Stalled"}', values: 0x170 1x5 0x5}
      - {series: 'repot_sync_unhealthy_objects{sync="a"}', values: 0x172 1x3 0x5}
      - {series: 'repot_sync_open_migrations{sync="a"}', values: 0x150 1x30}
      - {series: 'repot_sync_unreachable{sync="a",party="forge"}', values: 0x180}
      - {series: 'repot_drift_repairs_total{sync="a"}', values: 0x150 2x30}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 175m
        exp_samples: []
  - name: all is wrong
    interval: 1m
    input_series:
      - {series: 'repot_leader{job="repot",instance="a"}', values: 0x180}
      - {series: 'repot_sync_phase{sync="a",phase="Stalled"}', values: 1x180}
      - {series: 'repot_sync_phase{sync="b",phase="Paused"}', values: 1x180}
      - {series: 'repot_sync_unhealthy_objects{sync="a"}', values: 1x180}
      - {series: 'repot_sync_open_migrations{sync="a"}', values: 1x180}
      - {series: 'repot_sync_unreachable{sync="a",party="forge"}', values: 1x180}
      - {series: 'repot_drift_repairs_total{sync="a"}', values: 0+1x180}
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 175m
        exp_samples: [{labels: "{}", value: 7}]
