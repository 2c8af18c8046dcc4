apiVersion: v1
kind: ServiceAccount
metadata: { name: pilotlight-agent, namespace: pilotlight }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: pilotlight-agent }
rules:
  - { apiGroups: [""], resources: [pods], verbs: [list, watch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: pilotlight-agent }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: pilotlight-agent }
subjects:
  - { kind: ServiceAccount, name: pilotlight-agent, namespace: pilotlight }
---
apiVersion: apps/v1
kind: DaemonSet
metadata: { name: pilotlight-agent, namespace: pilotlight }
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: pilotlight-agent }
  template:
    metadata:
      labels: { app.kubernetes.io/name: pilotlight-agent }
    spec:
      serviceAccountName: pilotlight-agent
      hostPID: true
      nodeSelector: { kubernetes.io/os: linux }
      tolerations:
        - operator: Exists
      terminationGracePeriodSeconds: 60
      containers:
        - name: agent
          image: pilotlight:0.1.0
          args:
            - agent
            - --collector=http://pilotlight-collector.pilotlight:4317
            - --token-file=/etc/pilotlight/write
            - --state-dir=/var/lib/pilotlight-agent
            - --kubernetes-node=$(NODE)
            - --label=host=$(NODE)
            - --service-from-env
            - --max-cpu=5
            - --max-memory=384MiB
            - "--http=[::]:4041"
            - --log-format=json
          env:
            - name: NODE
              valueFrom:
                fieldRef: { fieldPath: spec.nodeName }
          ports:
            - { name: http, containerPort: 4041 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            failureThreshold: 12
          livenessProbe:
            httpGet: { path: /healthz, port: http }
          readinessProbe:
            httpGet: { path: /readyz, port: http }
          resources:
            requests: { cpu: 10m, memory: 128Mi }
            limits: { memory: 1Gi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
              # SYS_ADMIN is needed only on nodes where kernel.perf_event_paranoid is above 2.
              add: [BPF, PERFMON, SYS_PTRACE, DAC_READ_SEARCH, CHECKPOINT_RESTORE, SYSLOG, SYS_NICE, IPC_LOCK, SYS_ADMIN]
            # The runtimes' default profiles forbid bpf() or reading other containers' processes.
            seccompProfile: { type: Unconfined }
            appArmorProfile: { type: Unconfined }
            # Under SELinux, the default type, container_t, cannot read the host's processes.
            seLinuxOptions: { type: spc_t }
          volumeMounts:
            - { name: state, mountPath: /var/lib/pilotlight-agent }
            - { name: token, mountPath: /etc/pilotlight, readOnly: true }
      volumes:
        - name: state
          hostPath: { path: /var/lib/pilotlight-agent, type: DirectoryOrCreate }
        - name: token
          secret:
            secretName: pilotlight-tokens
            items:
              - { key: write, path: write }
