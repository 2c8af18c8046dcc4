{{- if not .Values.tokenSecret }}
{{- if not .Values.collector.enabled }}
{{- fail "without a collector of its own, tokenSecret has to name a Secret with the other one's write token" }}
{{- end }}
{{- $name := include "pilotlight.tokens" . }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
apiVersion: v1
kind: Secret
metadata: { name: {{ $name }}, namespace: {{ .Release.Namespace }} }
data:
  {{- range list "read" "write" }}
  {{ . }}: {{ get $kept . | default (randAlphaNum 48 | b64enc) }}
  {{- end }}
{{- end }}
