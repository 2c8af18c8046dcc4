{{- $collector := .Values.collector }}
{{- $name := printf "%s-collector" .Release.Name }}
{{- if $collector.enabled }}
{{- if and (gt (int $collector.replicas) 1) (not $collector.storeSecret) }}
{{- fail "the embedded store has one owner, so more replicas need ClickHouse: set collector.storeSecret" }}
{{- end }}
apiVersion: v1
kind: Service
metadata: { name: {{ $name }}, namespace: {{ .Release.Namespace }} }
spec:
  selector: { app.kubernetes.io/name: {{ $name }} }
  ports:
    - { name: grpc, port: 4317 }
    - { name: http, port: 4040 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: {{ $name }}, namespace: {{ .Release.Namespace }} }
spec:
  serviceName: {{ $name }}
  replicas: {{ $collector.replicas }}
  selector:
    matchLabels: { app.kubernetes.io/name: {{ $name }} }
  template:
    metadata:
      labels: { app.kubernetes.io/name: {{ $name }} }
    spec:
      automountServiceAccountToken: false
      {{- include "pilotlight.pullSecrets" . }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: collector
          image: {{ include "pilotlight.image" . }}
          args:
            - collector
            - --data-dir=/data/profiles
            - "--grpc=[::]:4317"
            - "--http=[::]:4040"
            - --write-token-file=/etc/pilotlight/write
            - --read-token-file=/etc/pilotlight/read
            - --log-format=json
            {{- range $collector.args }}
            - {{ quote . }}
            {{- end }}
          {{- with $collector.storeSecret }}
          env:
            - name: PILOTLIGHT_STORE
              valueFrom:
                secretKeyRef: { name: {{ quote . }}, key: url }
          {{- end }}
          ports:
            - { name: grpc, containerPort: 4317 }
            - { name: http, containerPort: 4040 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            failureThreshold: 30
          livenessProbe:
            httpGet: { path: /healthz, port: http }
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 5
          resources: {{ toJson $collector.resources }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: tokens, mountPath: /etc/pilotlight, readOnly: true }
      volumes:
        - name: tokens
          secret: { secretName: {{ include "pilotlight.tokens" . }} }
  {{- if $collector.storeSecret }}
        - { name: data, emptyDir: {} }
  {{- else }}
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: {{ $collector.volume.size }} }
        {{- with $collector.volume.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
  {{- end }}
{{- end }}
