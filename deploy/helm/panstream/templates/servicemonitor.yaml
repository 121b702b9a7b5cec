{{- if .Values.serviceMonitor.enabled }}
{{- $endpoint := dict "port" "http" "scheme" (ternary "http" "https" (empty (include "panstream.tls" .))) }}
{{- /* These say nothing that `job` does not, and would displace a group's label of the same name. */}}
{{- $_ := set $endpoint "relabelings" (list (dict "action" "labeldrop" "regex" "container|endpoint|service")) }}
{{- $token := dig "http" "bearer_token_file" "" .Values.config }}
{{- if include "panstream.tokenSecret" . }}
  {{- $credentials := dict "name" (include "panstream.tokenSecret" .) "key" "token" }}
  {{- $_ := set $endpoint "authorization" (dict "credentials" $credentials) }}
{{- else if eq (dir $token) "/etc/panstream-secrets" }}
  {{- $credentials := dict "name" (include "panstream.secret" .) "key" (base $token) }}
  {{- $_ := set $endpoint "authorization" (dict "credentials" $credentials) }}
{{- else if or $token (dig "http" "bearer_token" "" .Values.config) }}
  {{- $_ := required "serviceMonitor.endpoint.authorization must give Prometheus the bearer token" .Values.serviceMonitor.endpoint.authorization }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "panstream.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "panstream.labels" . | nindent 4 }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "panstream.selector" . | nindent 6 }}
  endpoints:
    {{- mustMergeOverwrite $endpoint .Values.serviceMonitor.endpoint | list | toYaml | nindent 4 }}
{{- end }}
