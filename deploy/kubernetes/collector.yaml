apiVersion: v1
kind: Service
metadata: { name: pilotlight-collector, namespace: pilotlight }
spec:
  selector: { app.kubernetes.io/name: pilotlight-collector }
  ports:
    - { name: grpc, port: 4317 }
    - { name: http, port: 4040 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: pilotlight-collector, namespace: pilotlight }
spec:
  serviceName: pilotlight-collector
  # The embedded store has one owner. For more, see docs/clickhouse.md.
  replicas: 1
  selector:
    matchLabels: { app.kubernetes.io/name: pilotlight-collector }
  template:
    metadata:
      labels: { app.kubernetes.io/name: pilotlight-collector }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: collector
          image: pilotlight:0.1.0
          args:
            - collector
            - --data-dir=/data/profiles
            - "--grpc=[::]:4317"
            - "--http=[::]:4040"
            - --write-token-file=/etc/pilotlight/write
            - --read-token-file=/etc/pilotlight/read
            - --log-format=json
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
          resources:
            requests: { cpu: 100m, memory: 512Mi }
            limits: { memory: 2Gi }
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
          secret: { secretName: pilotlight-tokens }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }
