{{- if .Values.prometheusRule.enabled }}
{{- $ours := printf "job=%q, namespace=%q" (include "panstream-keeper.name" .) .Release.Namespace }}
{{- /* Here a keeper is known to be wanted, so one that has no pod to scrape is down too. */}}
{{- $file := .Files.Get "files/alerts.yml"
  | replace `up{job=~".*panstream-keeper.*"} == 0` (printf "up{%s} == 0 or absent(up{%s})" $ours $ours)
  | replace `job=~".*panstream-keeper.*"` $ours
  | replace `job=~".*panstream.*"` $ours
  | replace "docs/runbook.md" .Values.prometheusRule.runbookUrl
  | fromYaml }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "panstream-keeper.metadata" . }}
    {{- with .Values.prometheusRule.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  groups:
    {{- /* The first group is for the daemon's chart. */}}
    {{- last $file.groups | list | toYaml | nindent 4 }}
{{- end }}
