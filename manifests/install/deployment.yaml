# Written by scripts/generate. Do not edit.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tailrace-operator
  namespace: "tailrace-system"
  labels:
    app.kubernetes.io/name: tailrace-operator
    app.kubernetes.io/instance: "tailrace"
    app.kubernetes.io/version: "0.1.0"
spec:
  # The pod that holds the Lease acts. Jobs keep running while none does.
  replicas: 2
  strategy:
    type: RollingUpdate
    # An old pod goes first, so that a required anti-affinity cannot leave the new one without a node.
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: tailrace-operator
      app.kubernetes.io/instance: "tailrace"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tailrace-operator
        app.kubernetes.io/instance: "tailrace"
        app.kubernetes.io/version: "0.1.0"
    spec:
      serviceAccountName: tailrace-operator
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: tailrace-operator
              app.kubernetes.io/instance: "tailrace"
      containers:
        - name: operator
          image: "localhost/tailrace:dev"
          imagePullPolicy: IfNotPresent
          command:
            - /usr/local/bin/tailrace-operator
            - --worker-image
            - $(WORKER_IMAGE)
            - --worker-image-pull-policy
            - IfNotPresent
            - --lease
            - tailrace-operator
            - --certificate-lifetime
            - 2160h
            - --certificate-mount-delay
            - 5m
          env:
            # A variable, because kustomize can rewrite an image here and cannot in a command.
            - name: WORKER_IMAGE
              value: "localhost/tailrace:dev"
            - name: RUST_LOG
              value: "info"
            - name: TAILRACE_LOG_FORMAT
              value: text
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          ports:
            - name: health
              containerPort: 8080
          readinessProbe:
            httpGet:
              path: /healthz
              port: health
            periodSeconds: 5
          livenessProbe:
            httpGet:
              path: /healthz
              port: health
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 10m
              memory: 64Mi
