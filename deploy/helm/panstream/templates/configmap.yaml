{{- include "panstream.checks" . -}}
{{- include "panstream.meaning" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "panstream.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "panstream.labels" . | nindent 4 }}
data:
  config.yaml: |
    {{- include "panstream.config" . | nindent 4 }}
