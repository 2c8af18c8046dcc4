{{- define "pilotlight.image" -}}
{{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
{{- end }}

{{- define "pilotlight.tokens" -}}
{{ .Values.tokenSecret | default (printf "%s-tokens" .Release.Name) }}
{{- end }}

{{- define "pilotlight.pullSecrets" -}}
{{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
{{- end }}
{{- end }}
