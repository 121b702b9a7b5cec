{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "panstream-keeper.metadata" . }}
spec:
  podSelector:
    matchLabels:
      {{- include "panstream-keeper.selector" . | nindent 6 }}
  # There is no egress rule, because the keeper opens no connection.
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 9465, protocol: TCP}]
      from:
        {{- toYaml .Values.networkPolicy.from | nindent 8 }}
{{- end }}
