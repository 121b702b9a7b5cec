{{/* Each of these is empty for "no". `helm upgrade --reuse-values` can leave `access` unset. */}}

{{- define "panstream.open" -}}
{{- if (.Values.access).open }}true{{ end -}}
{{- end -}}

{{- define "panstream.tokenInConfig" -}}
{{- if or (.Values.config.http).bearer_token (.Values.config.http).bearer_token_file }}true{{ end -}}
{{- end -}}

{{/* The Secret that the chart mounts for the token, under the key `token`. */}}
{{- define "panstream.tokenSecret" -}}
{{- if not (or (include "panstream.open" .) (include "panstream.tokenInConfig" .)) -}}
{{- (.Values.access).existingSecret | default (print (include "panstream.name" .) "-token") -}}
{{- end -}}
{{- end -}}

{{- define "panstream.makesToken" -}}
{{- if and (include "panstream.tokenSecret" .) (not (.Values.access).existingSecret) }}true{{ end -}}
{{- end -}}

{{/* In base64: the cluster's, or else a new one, which is noted so that every template gets the same. */}}
{{- define "panstream.token" -}}
{{- if not (hasKey .Values "chosenToken") -}}
  {{- $secret := lookup "v1" "Secret" .Release.Namespace (include "panstream.tokenSecret" .) -}}
  {{- $_ := set .Values "chosenToken" (($secret.data).token | default (randAlphaNum 43 | b64enc)) -}}
{{- end -}}
{{- .Values.chosenToken -}}
{{- end -}}
