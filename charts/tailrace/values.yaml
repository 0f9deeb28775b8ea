# The image of the operator and of every worker that it starts.
image:
  repository: localhost/tailrace
  tag: dev
  pullPolicy: IfNotPresent

# For the operator's pod, as [{name: SECRET}]. Workers run in their jobs' namespaces, where these
# Secrets are out of reach: add a pull secret to the ServiceAccount that they use there.
imagePullSecrets: []

crds:
  # Installs and upgrades the CdcJob definition with the chart. Uninstalling always leaves it, and
  # so every CdcJob, in place.
  install: true

# Pods of the operator. One leads and the others stand by. Above 1 there is a PodDisruptionBudget.
replicas: 2

# The namespaces whose CdcJobs the operator runs; none means all. With a list, it gets a Role in each
# of them, which must exist, and elsewhere may only read and patch CdcJobs, to remove its finalizers.
watchNamespaces: []

networkPolicy:
  # A NetworkPolicy for the operator's pods, and one from the operator for each job's workers.
  enabled: false
  # The TCP ports on which the operator may reach the API server. A policy usually sees the port
  # behind the Service: kubectl get endpointslice kubernetes --namespace default
  apiServerPorts: [443, 6443]

certificates:
  # How long each job's certificate is valid, in h, m or s: 90 days. It is renewed, with no pause, when
  # a third of this is left. At least ten times mountDelay.
  lifetime: 2160h
  # The longest that a kubelet takes to bring a changed Secret to a pod. A renewal waits this long
  # between its steps.
  mountDelay: 5m

# How much the operator and the workers log: error, warn, info, debug or trace.
logLevel: info
# How they log: text, or json for one object a line.
logFormat: text

metrics:
  podMonitor:
    # PodMonitors for the operator and the workers. Needs the Prometheus Operator's CRDs.
    enabled: false
    # What your Prometheus's podMonitorSelector asks for, such as {release: prometheus}.
    labels: {}
    # How often to scrape.
    interval: 30s
  rules:
    # A PrometheusRule with the alerts. Needs the Prometheus Operator's CRDs.
    enabled: false
    # What your Prometheus's ruleSelector asks for.
    labels: {}
    # The lag above which TailraceJobLagging fires. An Iceberg sink's commitInterval is added to it.
    lagSeconds: 300
    # The WAL kept for a job's replication slot above which TailraceLogRetained fires: 10 GiB.
    retainedLogBytes: 10737418240
  dashboard:
    # A ConfigMap with the Grafana dashboard.
    enabled: false
    # What Grafana's sidecar looks for.
    labels:
      grafana_dashboard: "1"

# The rest applies to the operator's pod, not to workers.
resources:
  requests:
    cpu: 10m
    memory: 64Mi
  limits:
    memory: 256Mi
nodeSelector: {}
tolerations: []
affinity: {}
podAnnotations: {}
