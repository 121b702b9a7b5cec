{{- if .Values.prometheusRule.enabled }}
{{- $ours := printf "job=%q, namespace=%q" (include "panstream.name" .) .Release.Namespace }}
{{- $file := .Files.Get "files/alerts.yml"
  | replace `, job!~".*panstream-keeper.*"` ""
  | replace `job=~".*panstream.*"` $ours
  | replace "docs/runbook.md" .Values.prometheusRule.runbookUrl
  | fromYaml }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "panstream.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "panstream.labels" . | nindent 4 }}
    {{- with .Values.prometheusRule.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  groups:
    {{- /* The second group is for the keeper's own chart. */}}
    {{- first $file.groups | list | toYaml | nindent 4 }}
{{- end }}
