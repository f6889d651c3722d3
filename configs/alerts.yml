# Prometheus rules for the file that paths.metrics names. List this file under rule_files.
groups:
  - name: fairpack
    rules:
      - alert: FairpackCyclesStopped
        expr: time() - fairpack_last_success_timestamp_seconds > 15 * 60
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: No fairpack cycle has succeeded on {{ $labels.instance }} for 20 minutes
          description: The watchdog hands the cluster back to Slurm. `fairpack run` says what is wrong.
      - alert: FairpackMetricsMissing
        expr: absent(fairpack_last_success_timestamp_seconds)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Prometheus sees no metrics from fairpack
          description: Check paths.metrics, and node_exporter's --collector.textfile.directory.
      - alert: FairpackActionsFailing
        expr: sum without (result) (increase(fairpack_actions_total{result="failed"}[10m])) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Slurm keeps refusing fairpack's {{ $labels.kind }} actions
          description: "`fairpack journal` gives Slurm's answers."
