apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "tailrace.name" . }}-operator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tailrace.labels" . | nindent 4 }}
{{- /* A Role in each watched namespace, or else one ClusterRole. */}}
{{- range $namespace := .Values.watchNamespaces | default (list "") }}
{{- $kind := empty $namespace | ternary "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ include "tailrace.name" $ }}-operator
  {{- with $namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- include "tailrace.labels" $ | nindent 4 }}
rules:
  - apiGroups: [tailrace.dev]
    resources: [cdcjobs]
    verbs: [get, list, watch, patch]
  - apiGroups: [tailrace.dev]
    resources: [cdcjobs/status]
    verbs: [patch]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [list, watch, create, patch]
  - apiGroups: [""]
    resources: [services, configmaps]
    verbs: [list, watch, create, patch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch, create, patch]
  {{- if $.Values.networkPolicy.enabled }}
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch, create, patch]
  {{- end }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # Update renews a job's certificate. Delete removes one that has no expiry, whose Secret is immutable.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create, update, delete]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ include "tailrace.name" $ }}-operator
  {{- with $namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- include "tailrace.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ include "tailrace.name" $ }}-operator
subjects:
  - kind: ServiceAccount
    name: {{ include "tailrace.name" $ }}-operator
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
{{- if .Values.watchNamespaces }}
{{- /* A namespace that is being deleted loses its Role, and would then wait for ever on its jobs' finalizers. */}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "tailrace.name" . }}-operator-finalizers
  labels:
    {{- include "tailrace.labels" . | nindent 4 }}
rules:
  - apiGroups: [tailrace.dev]
    resources: [cdcjobs]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "tailrace.name" . }}-operator-finalizers
  labels:
    {{- include "tailrace.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "tailrace.name" . }}-operator-finalizers
subjects:
  - kind: ServiceAccount
    name: {{ include "tailrace.name" . }}-operator
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "tailrace.name" . }}-operator-lease
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tailrace.labels" . | nindent 4 }}
rules:
  # Kubernetes cannot limit create to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ include "tailrace.name" . }}-operator]
    verbs: [get, update, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "tailrace.name" . }}-operator-lease
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tailrace.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "tailrace.name" . }}-operator-lease
subjects:
  - kind: ServiceAccount
    name: {{ include "tailrace.name" . }}-operator
    namespace: {{ .Release.Namespace | quote }}
