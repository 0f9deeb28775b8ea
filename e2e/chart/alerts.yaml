# promtool's unit tests of the chart's alerts, rendered with values.yaml. Each step lists all that fire.
rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - name: healthy, finished and unwatched jobs raise nothing
    interval: 1m
    input_series:
      - {series: 'tailrace_operator_leader{namespace="tailrace-system"}', values: 1x30}
      - {series: 'tailrace_job_ready{job_namespace="shop", job_name="well"}', values: 1x30}
      - {series: 'tailrace_job_stalled{job_namespace="shop", job_name="well"}', values: 0x30}
      - {series: 'tailrace_job_phase{job_namespace="shop", job_name="well", phase="Streaming"}', values: 1x30}
      - {series: 'tailrace_lag_seconds{job_namespace="shop", job_name="well"}', values: 120x30}
      - {series: 'tailrace_retained_log_bytes{job_namespace="shop", job_name="well"}', values: 10737418240x30}
      - {series: 'tailrace_troubled_tables{job_namespace="shop", job_name="well"}', values: 0x30}
      - {series: 'tailrace_last_checkpoint_timestamp_seconds{job_namespace="shop", job_name="well"}', values: 0+60x30}
      - {series: 'tailrace_job_phase{job_namespace="shop", job_name="done", phase="Completed"}', values: 1x30}
      - {series: 'tailrace_job_phase{job_namespace="shop", job_name="done", phase="Streaming"}', values: 0x30}
      - {series: 'tailrace_last_checkpoint_timestamp_seconds{job_namespace="shop", job_name="done"}', values: 0x30}
      - {series: 'tailrace_job_phase{job_namespace="shop", job_name="paused", phase="Suspended"}', values: 1x30}
      - {series: 'tailrace_job_stalled{job_namespace="elsewhere", job_name="theirs"}', values: 1x30}
    promql_expr_test:
      - expr: &firing count by (alertname, job_name) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: []

  - name: a job that commits every half hour alerts only once a commit is late
    interval: 1m
    input_series:
      - {series: 'tailrace_operator_leader{namespace="tailrace-system"}', values: 1x60}
      - {series: 'tailrace_commit_interval_seconds{job_namespace="shop", job_name="lake"}', values: 1800x60}
      - {series: 'tailrace_lag_seconds{job_namespace="shop", job_name="lake"}', values: 0+60x60}
      - {series: 'tailrace_last_checkpoint_timestamp_seconds{job_namespace="shop", job_name="lake"}', values: 0x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 37m
        exp_samples: []
      - expr: *firing
        eval_time: 50m
        exp_samples:
          - {labels: '{alertname="TailraceJobLagging", job_name="lake"}', value: 1}
      - expr: *firing
        eval_time: 51m
        exp_samples:
          - {labels: '{alertname="TailraceJobLagging", job_name="lake"}', value: 1}
          - {labels: '{alertname="TailraceCheckpointOverdue", job_name="lake"}', value: 1}

  - name: lag alerts once, across a change of coordinator
    interval: 1m
    input_series:
      - {series: 'tailrace_operator_leader{namespace="tailrace-system"}', values: 1x30}
      - {series: 'tailrace_lag_seconds{job_namespace="shop", job_name="slow", pod="0"}', values: 121x3}
      - {series: 'tailrace_lag_seconds{job_namespace="shop", job_name="slow", pod="1"}', values: _x3 121x27}
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="TailraceJobLagging", job_name="slow"}', value: 1}

  - name: a paused table alerts though the log is current, and is named, whatever it comes to wait for
    interval: 1m
    input_series:
      - {series: 'tailrace_operator_leader{namespace="tailrace-system"}', values: 1x30}
      - {series: 'tailrace_lag_seconds{job_namespace="shop", job_name="held"}', values: 15+60x9 1x20}
      - {series: 'tailrace_log_lag_seconds{job_namespace="shop", job_name="held"}', values: 1x30}
      - {series: 'tailrace_table_lag_seconds{job_namespace="shop", job_name="held", table="shop.orders", reason="SchemaChange"}', values: 15+60x3 stale}
      - {series: 'tailrace_table_lag_seconds{job_namespace="shop", job_name="held", table="shop.orders", reason="RejectedRow"}', values: _x4 255+60x5 stale}
      - {series: 'tailrace_table_lag_seconds{job_namespace="shop", job_name="held", table="shop.items", reason="Stopped"}', values: _x4 0+60x5 stale}
      - {series: 'tailrace_table_lag_seconds{job_namespace="shop", job_name="held", table="shop.brief", reason="Release"}', values: 2x9 stale}
    alert_rule_test:
      - {alertname: TailraceJobLagging, eval_time: 6m}
      - alertname: TailraceJobLagging
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, job_namespace: shop, job_name: held}
            exp_annotations:
              summary: The sink of shop/held is 7m 15s behind its source.
              description: 'Furthest behind: shop.orders (RejectedRow, 7m 15s) shop.items (Stopped, 3m 0s)'
              runbook: docs/troubleshooting.md#the-job-is-behind
      - {alertname: TailraceJobLagging, eval_time: 10m}

  - name: a long first snapshot raises nothing, and hides neither the log's lag nor another table's
    interval: 1m
    input_series:
      - {series: 'tailrace_operator_leader{namespace="tailrace-system"}', values: 1x30}
      - {series: 'tailrace_lag_seconds{job_namespace="shop", job_name="new"}', values: 9000+60x30}
      - {series: 'tailrace_table_lag_seconds{job_namespace="shop", job_name="new", table="shop.big", reason="FirstSnapshot"}', values: 9000+60x30}
      - {series: 'tailrace_log_lag_seconds{job_namespace="shop", job_name="new"}', values: 1x9 180x9 1x10}
      - {series: 'tailrace_table_lag_seconds{job_namespace="shop", job_name="new", table="shop.items", reason="Repair"}', values: _x20 240x10}
    alert_rule_test:
      - {alertname: TailraceJobLagging, eval_time: 9m}
      - alertname: TailraceJobLagging
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job_namespace: shop, job_name: new}
            exp_annotations:
              summary: The sink of shop/new is 3m 0s behind its source.
              description: All tables are behind, with the log.
              runbook: docs/troubleshooting.md#the-job-is-behind
      - alertname: TailraceJobLagging
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job_namespace: shop, job_name: new}
            exp_annotations:
              summary: The sink of shop/new is 4m 0s behind its source.
              description: 'Furthest behind: shop.items (Repair, 4m 0s)'
              runbook: docs/troubleshooting.md#the-job-is-behind

  - name: retained log alerts once it lasts, and not for a burst or an unwatched job
    interval: 1m
    input_series:
      - {series: 'tailrace_operator_leader{namespace="tailrace-system"}', values: 1x30}
      - {series: 'tailrace_retained_log_bytes{job_namespace="shop", job_name="hoarding"}', values: 10737418241x30}
      - {series: 'tailrace_retained_log_bytes{job_namespace="shop", job_name="burst"}', values: 10737418241x10 0x19}
      - {series: 'tailrace_retained_log_bytes{job_namespace="elsewhere", job_name="theirs"}', values: 10737418241x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 14m
        exp_samples: []
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="TailraceLogRetained", job_name="hoarding"}', value: 1}

  - name: a slot alerts once it keeps more than it has to spare, and not with no limit, for a burst or unwatched
    interval: 1m
    input_series:
      - {series: 'tailrace_operator_leader{namespace="tailrace-system"}', values: 1x30}
      - {series: 'tailrace_retained_log_bytes{job_namespace="shop", job_name="close"}', values: 501x30}
      - {series: 'tailrace_spare_log_bytes{job_namespace="shop", job_name="close"}', values: 499x30}
      - {series: 'tailrace_retained_log_bytes{job_namespace="shop", job_name="half"}', values: 500x30}
      - {series: 'tailrace_spare_log_bytes{job_namespace="shop", job_name="half"}', values: 500x30}
      - {series: 'tailrace_retained_log_bytes{job_namespace="shop", job_name="unlimited"}', values: 501x30}
      - {series: 'tailrace_retained_log_bytes{job_namespace="shop", job_name="burst"}', values: 501x3 0x26}
      - {series: 'tailrace_spare_log_bytes{job_namespace="shop", job_name="burst"}', values: 499x3 1000x26}
      - {series: 'tailrace_retained_log_bytes{job_namespace="elsewhere", job_name="theirs"}', values: 501x30}
      - {series: 'tailrace_spare_log_bytes{job_namespace="elsewhere", job_name="theirs"}', values: 499x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="TailraceSlotAtRisk", job_name="close"}', value: 1}

  - name: a stalled job alerts as stalled, and a retrying one later as not ready
    interval: 1m
    input_series:
      - {series: 'tailrace_operator_leader{namespace="tailrace-system"}', values: 1x30}
      - {series: 'tailrace_job_ready{job_namespace="shop", job_name="stuck"}', values: 0x30}
      - {series: 'tailrace_job_stalled{job_namespace="shop", job_name="stuck"}', values: 1x30}
      - {series: 'tailrace_troubled_tables{job_namespace="shop", job_name="stuck"}', values: 2x30}
      - {series: 'tailrace_job_ready{job_namespace="shop", job_name="retrying"}', values: 0x30}
      - {series: 'tailrace_job_stalled{job_namespace="shop", job_name="retrying"}', values: 0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 14m
        exp_samples:
          - {labels: '{alertname="TailraceJobStalled", job_name="stuck"}', value: 1}
          - {labels: '{alertname="TailraceTablesInTrouble", job_name="stuck"}', value: 1}
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="TailraceJobStalled", job_name="stuck"}', value: 1}
          - {labels: '{alertname="TailraceTablesInTrouble", job_name="stuck"}', value: 1}
          - {labels: '{alertname="TailraceJobNotReady", job_name="retrying"}', value: 1}

  - name: a running job must report lag and store checkpoints
    interval: 1m
    input_series:
      - {series: 'tailrace_operator_leader{namespace="tailrace-system"}', values: 1x30}
      - {series: 'tailrace_job_phase{job_namespace="shop", job_name="silent", phase="Streaming"}', values: 1x30}
      - {series: 'tailrace_job_phase{job_namespace="shop", job_name="silent", phase="Completed"}', values: 0x30}
      - {series: 'tailrace_last_checkpoint_timestamp_seconds{job_namespace="shop", job_name="silent"}', values: 0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="TailraceLagUnknown", job_name="silent"}', value: 1}
      - expr: *firing
        eval_time: 21m
        exp_samples:
          - {labels: '{alertname="TailraceLagUnknown", job_name="silent"}', value: 1}
          - {labels: '{alertname="TailraceCheckpointOverdue", job_name="silent"}', value: 1}

  - name: no leader alerts, whether the pods stand by or are gone, and despite another installation's
    interval: 1m
    input_series:
      - {series: 'tailrace_operator_leader{namespace="tailrace-system"}', values: 1 0x9 stale}
      - {series: 'tailrace_operator_leader{namespace="elsewhere"}', values: 1x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: []
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="TailraceOperatorLeaderless"}', value: 1}
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TailraceOperatorLeaderless"}', value: 1}


  - name: a sink that a scheduled comparison finds unequal alerts, until one finds it equal
    interval: 1m
    input_series:
      - {series: 'tailrace_operator_leader{namespace="tailrace-system"}', values: 1x30}
      - {series: 'tailrace_unequal_tables{job_namespace="shop", job_name="spoilt"}', values: 0 2x9 0x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: []
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="TailraceSinkDiffers", job_name="spoilt"}', value: 1}
      - expr: *firing
        eval_time: 12m
        exp_samples: []
