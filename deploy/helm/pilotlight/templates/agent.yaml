{{- $agent := .Values.agent }}
{{- $name := printf "%s-agent" .Release.Name }}
{{- $own := printf "http://%s-collector.%s:4317" .Release.Name .Release.Namespace }}
{{- if $agent.enabled }}
{{- if not (or $agent.collector .Values.collector.enabled) }}
{{- fail "without a collector of its own, agent.collector has to be the URL of another" }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata: { name: {{ $name }}, namespace: {{ .Release.Namespace }} }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: {{ $name }} }
rules:
  - { apiGroups: [""], resources: [pods], verbs: [list, watch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: {{ $name }} }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }} }
subjects:
  - { kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace }} }
---
apiVersion: apps/v1
kind: DaemonSet
metadata: { name: {{ $name }}, namespace: {{ .Release.Namespace }} }
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: {{ $name }} }
  template:
    metadata:
      labels: { app.kubernetes.io/name: {{ $name }} }
    spec:
      serviceAccountName: {{ $name }}
      {{- include "pilotlight.pullSecrets" . }}
      hostPID: true
      nodeSelector: {{ toJson $agent.nodeSelector }}
      tolerations: {{ toJson $agent.tolerations }}
      terminationGracePeriodSeconds: 60
      containers:
        - name: agent
          image: {{ include "pilotlight.image" . }}
          args:
            - agent
            - {{ printf "--collector=%s" ($agent.collector | default $own) | quote }}
            - --token-file=/etc/pilotlight/write
            - --state-dir=/var/lib/pilotlight-agent
            - --kubernetes-node=$(NODE)
            - --label=host=$(NODE)
            - --service-from-env
            - --max-cpu=5
            - --max-memory=384MiB
            - "--http=[::]:4041"
            - --log-format=json
            {{- range $agent.args }}
            - {{ quote . }}
            {{- end }}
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
          resources: {{ toJson $agent.resources }}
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
          hostPath: { path: /var/lib/{{ $name }}, type: DirectoryOrCreate }
        - name: token
          secret:
            secretName: {{ include "pilotlight.tokens" . }}
            items:
              - { key: write, path: write }
{{- end }}
