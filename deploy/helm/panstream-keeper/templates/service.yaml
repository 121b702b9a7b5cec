apiVersion: v1
kind: Service
{{ include "panstream-keeper.metadata" . }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  {{- if eq .Values.service.type "LoadBalancer" }}
  # So that a NetworkPolicy sees the daemon's address, and not a node's.
  externalTrafficPolicy: Local
  loadBalancerSourceRanges:
    {{- toYaml .Values.service.loadBalancerSourceRanges | nindent 4 }}
  {{- end }}
  selector:
    {{- include "panstream-keeper.selector" . | nindent 4 }}
  ports:
    - {name: https, port: 9465, targetPort: https}
