groups:
  - name: repot
    rules:
      - alert: RepotHasNoLeader
        expr: max by (job) (repot_leader) == 0 or absent(repot_leader)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No replica of repot runs its syncs.
      - alert: RepotSyncStalled
        expr: repot_sync_phase{phase="Stalled"} == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The sync {{ $labels.sync_namespace }}/{{ $labels.sync }} has failed. `repot status` has the cause."
      - alert: RepotObjectsUnhealthy
        expr: repot_sync_unhealthy_objects > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Objects of {{ $labels.sync_namespace }}/{{ $labels.sync }} have turned unhealthy. `repot status` names them."
      - alert: RepotSyncWaiting
        expr: repot_sync_phase{phase=~"Reconciling|Paused"} == 1
        for: 2h
        labels:
          severity: info
        annotations:
          summary: "The sync {{ $labels.sync_namespace }}/{{ $labels.sync }} has been {{ $labels.phase }} for two hours."
      - alert: RepotMigrationOpen
        expr: repot_sync_open_migrations > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "A rollout of {{ $labels.sync_namespace }}/{{ $labels.sync }} has been open for an hour."
      - alert: RepotStatusesFail
        expr: repot_sync_unreachable{party=~"forge|webhook"} == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The {{ $labels.party }} of {{ $labels.sync_namespace }}/{{ $labels.sync }} does not work."
      - alert: RepotDriftRepeats
        expr: increase(repot_drift_repairs_total[1h]) > 10
        labels:
          severity: warning
        annotations:
          summary: "Someone keeps changing the objects of {{ $labels.sync_namespace }}/{{ $labels.sync }}. Its Events name them."
