apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "tailrace.name" . }}-operator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tailrace.labels" . | nindent 4 }}
spec:
  # The pod that holds the Lease acts. Jobs keep running while none does.
  replicas: {{ .Values.replicas }}
  strategy:
    type: RollingUpdate
    {{- if gt (int .Values.replicas) 1 }}
    # An old pod goes first, so that a required anti-affinity cannot leave the new one without a node.
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
    {{- end }}
  selector:
    matchLabels:
      {{- include "tailrace.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "tailrace.labels" . | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "tailrace.name" . }}-operator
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
              {{- include "tailrace.selectorLabels" . | nindent 14 }}
      containers:
        - name: operator
          image: {{ include "tailrace.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command:
            - /usr/local/bin/tailrace-operator
            - --worker-image
            - $(WORKER_IMAGE)
            - --worker-image-pull-policy
            - {{ .Values.image.pullPolicy }}
            - --lease
            - {{ include "tailrace.name" . }}-operator
            {{- with (.Values.certificates).lifetime }}
            - --certificate-lifetime
            - {{ . }}
            {{- end }}
            {{- with (.Values.certificates).mountDelay }}
            - --certificate-mount-delay
            - {{ . }}
            {{- end }}
            {{- range .Values.watchNamespaces }}
            - --watch-namespace
            - {{ . | quote }}
            {{- end }}
            {{- if .Values.networkPolicy.enabled }}
            - --network-policies
            {{- end }}
          env:
            # A variable, because kustomize can rewrite an image here and cannot in a command.
            - name: WORKER_IMAGE
              value: {{ include "tailrace.image" . | quote }}
            - name: RUST_LOG
              value: {{ .Values.logLevel | quote }}
            - name: TAILRACE_LOG_FORMAT
              value: {{ .Values.logFormat }}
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
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.affinity }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
