# These extend the built-in view, edit and admin roles to CdcJobs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "tailrace.name" . }}-view
  labels:
    {{- include "tailrace.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [tailrace.dev]
    resources: [cdcjobs]
    verbs: [get, list, watch]
  - apiGroups: [tailrace.dev]
    resources: [cdcjobs/status, cdcjobs/scale]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "tailrace.name" . }}-edit
  labels:
    {{- include "tailrace.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [tailrace.dev]
    resources: [cdcjobs]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - apiGroups: [tailrace.dev]
    resources: [cdcjobs/scale]
    verbs: [get, update, patch]
---
# All that `kubectl tailrace` needs, for someone who lacks the built-in edit role. Whoever may exec
# into pods can read their Secrets, so bind it only in a job's namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "tailrace.name" . }}-operate
  labels:
    {{- include "tailrace.labels" . | nindent 4 }}
rules:
  - apiGroups: [tailrace.dev]
    resources: [cdcjobs]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, create, delete]
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [list]
