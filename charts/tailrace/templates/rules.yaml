{{- if .Values.metrics.rules.enabled }}
{{- /* Without the pod's labels, so that an alert outlasts a change of leader or coordinator. */}}
{{- $perJob := "max by (job_namespace, job_name)" }}
{{- $watched := printf "job_namespace=~%q" (join "|" .Values.watchNamespaces | default ".+") }}
{{- $job := "{{ $labels.job_namespace }}/{{ $labels.job_name }}" }}
{{- $duration := "{{ $value | humanizeDuration }}" }}
{{- $size := "{{ $value | humanize1024 }}B" }}
{{- $limit := int64 .Values.metrics.rules.lagSeconds }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "tailrace.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tailrace.labelsWith" (list . .Values.metrics.rules.labels) | nindent 4 }}
spec:
  groups:
    - name: tailrace
      rules:
        - alert: TailraceJobLagging
          expr: |
            {{ $perJob }} (
              (
                tailrace_lag_seconds{ {{- $watched -}} }
                  unless on (job_namespace, job_name) tailrace_table_lag_seconds{reason="FirstSnapshot"}
                or tailrace_log_lag_seconds{ {{- $watched -}} }
                or tailrace_table_lag_seconds{ {{- $watched -}} , reason!="FirstSnapshot"}
              ) > on (job_namespace, job_name) group_left ()
              ({{ $perJob }} (tailrace_commit_interval_seconds) or 0 * {{ $perJob }} (tailrace_lag_seconds)) + {{ $limit }}
            )
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: The sink of {{ $job }} is {{ $duration }} behind its source.
            {{- /* Not in labels, which would make it a new alert whenever another table is the worst. */}}
            description: >-
              {{ `{{ $job := printf "job_namespace=%q, job_name=%q" $labels.job_namespace $labels.job_name -}}` }}
              {{ `{{ with printf "sort_desc(topk(5, max by (table, reason) (tailrace_table_lag_seconds{%s, reason!='FirstSnapshot'}) > ` }}{{ $limit }}{{ `))" $job | query -}}` }}
              {{ `Furthest behind:{{ range . }} {{ .Labels.table }} ({{ .Labels.reason }}, {{ .Value | humanizeDuration }}){{ end }}` }}
              {{- `{{ else }}All tables are behind, with the log.{{ end }}` }}
            runbook: docs/troubleshooting.md#the-job-is-behind
        - alert: TailraceLogRetained
          expr: |
            {{ $perJob }} (tailrace_retained_log_bytes{ {{- $watched -}} }) > {{ int64 .Values.metrics.rules.retainedLogBytes }}
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: The source of {{ $job }} keeps {{ $size }} of log for its replication slot.
            runbook: docs/troubleshooting.md#the-source-retains-too-much-log
        - alert: TailraceSlotAtRisk
          expr: |
            {{ $perJob }} (tailrace_spare_log_bytes{ {{- $watched -}} }) < {{ $perJob }} (tailrace_retained_log_bytes)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: The source of {{ $job }} gives up its replication slot after {{ $size }} more of log.
            runbook: docs/troubleshooting.md#the-source-retains-too-much-log
        - alert: TailraceJobStalled
          expr: |
            {{ $perJob }} (tailrace_job_stalled{ {{- $watched -}} }) == 1
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: The job {{ $job }} is stalled and needs a person.
            runbook: docs/troubleshooting.md#the-job-is-stalled
        - alert: TailraceJobNotReady
          expr: |
            {{ $perJob }} (tailrace_job_ready{ {{- $watched -}} }) == 0
            unless {{ $perJob }} (tailrace_job_stalled) == 1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: The job {{ $job }} has been starting or retrying for over 15 minutes.
            runbook: docs/troubleshooting.md#the-job-is-not-ready
        - alert: TailraceCheckpointOverdue
          expr: |
            time() - {{ $perJob }} (tailrace_last_checkpoint_timestamp_seconds{ {{- $watched -}} }) > 900
            unless time() - {{ $perJob }} (tailrace_last_checkpoint_timestamp_seconds) <= {{ $perJob }} (tailrace_commit_interval_seconds) + 900
            unless {{ $perJob }} (tailrace_job_phase{phase=~"Suspended|Completed"}) == 1
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: The job {{ $job }} has stored no checkpoint for {{ $duration }}.
            runbook: docs/troubleshooting.md#checkpoints-have-stopped
        - alert: TailraceTablesInTrouble
          expr: |
            {{ $perJob }} (tailrace_troubled_tables{ {{- $watched -}} }) > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: The job {{ $job }} has tables in trouble.
            runbook: docs/troubleshooting.md#a-table-is-in-trouble
        - alert: TailraceSinkDiffers
          expr: |
            {{ $perJob }} (tailrace_unequal_tables{ {{- $watched -}} }) > 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: The sink of {{ $job }} differs from its source, or could not be compared with it.
            runbook: docs/troubleshooting.md#the-sink-differs
        - alert: TailraceLagUnknown
          expr: |
            {{ $perJob }} (tailrace_job_phase{ {{- $watched -}} , phase=~"Snapshotting|Streaming|Recovering"}) == 1
            unless {{ $perJob }} (tailrace_lag_seconds)
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The job {{ $job }} is running, but Prometheus has no lag for it.
            runbook: docs/troubleshooting.md#lag-is-not-reported
        - alert: TailraceOperatorLeaderless
          expr: |
            absent(tailrace_operator_leader{namespace={{ .Release.Namespace | quote }}} == 1)
          for: 5m
          labels: {severity: critical, namespace: {{ .Release.Namespace | quote }}}
          annotations:
            summary: No Tailrace operator leads, so jobs get no edits, failover or status.
            runbook: docs/troubleshooting.md#the-operator-has-no-leader
{{- end }}
