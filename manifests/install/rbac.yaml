# Written by scripts/generate. Do not edit.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tailrace-operator
  namespace: "tailrace-system"
  labels:
    app.kubernetes.io/name: tailrace-operator
    app.kubernetes.io/instance: "tailrace"
    app.kubernetes.io/version: "0.1.0"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tailrace-operator
  labels:
    app.kubernetes.io/name: tailrace-operator
    app.kubernetes.io/instance: "tailrace"
    app.kubernetes.io/version: "0.1.0"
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
kind: ClusterRoleBinding
metadata:
  name: tailrace-operator
  labels:
    app.kubernetes.io/name: tailrace-operator
    app.kubernetes.io/instance: "tailrace"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tailrace-operator
subjects:
  - kind: ServiceAccount
    name: tailrace-operator
    namespace: "tailrace-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tailrace-operator-lease
  namespace: "tailrace-system"
  labels:
    app.kubernetes.io/name: tailrace-operator
    app.kubernetes.io/instance: "tailrace"
    app.kubernetes.io/version: "0.1.0"
rules:
  # Kubernetes cannot limit create to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [tailrace-operator]
    verbs: [get, update, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tailrace-operator-lease
  namespace: "tailrace-system"
  labels:
    app.kubernetes.io/name: tailrace-operator
    app.kubernetes.io/instance: "tailrace"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tailrace-operator-lease
subjects:
  - kind: ServiceAccount
    name: tailrace-operator
    namespace: "tailrace-system"
