{{- if include "panstream.makesToken" . }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "panstream.tokenSecret" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "panstream.labels" . | nindent 4 }}
data:
  token: {{ include "panstream.token" . | quote }}
{{- end }}
