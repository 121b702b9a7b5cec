{{- if .Values.serviceMonitor.enabled }}
{{- /* Prometheus trusts the keeper's own certificate, since not every such Secret has its CA's. */}}
{{- $ca := dict "secret" (dict "name" .Values.tls.existingSecret "key" "tls.crt") }}
{{- $tls := dict "ca" $ca "serverName" (include "panstream-keeper.host" .) }}
{{- $endpoint := dict "port" "https" "scheme" "https" "tlsConfig" $tls }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "panstream-keeper.metadata" . }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "panstream-keeper.selector" . | nindent 6 }}
  endpoints:
    {{- mustMergeOverwrite $endpoint .Values.serviceMonitor.endpoint | list | toYaml | nindent 4 }}
{{- end }}
