{{/* Refuses values that would run the keeper twice, copy what it holds, or leave it open. */}}
{{- define "panstream-keeper.checks" -}}
{{- $_ := required "token.existingSecret must name a Secret with the key `token`" .Values.token.existingSecret -}}
{{- $_ := required "tls.existingSecret must name a Secret with tls.crt and tls.key" .Values.tls.existingSecret -}}

{{- if hasKey .Values "replicas" -}}
  {{- fail "replicas cannot be set: a second keeper would lack the keys, or answer a reading again" -}}
{{- end -}}

{{- $limit := (.Values.resources.limits).memory -}}
{{- if or (not $limit) (ne (toString $limit) (toString ((.Values.resources.requests).memory | default $limit))) -}}
  {{- fail "resources.limits.memory must be set and equal the request, or keys and cells could reach swap" -}}
{{- end -}}

{{- if and (eq .Values.service.type "LoadBalancer") (not .Values.service.loadBalancerSourceRanges) -}}
  {{- fail "a LoadBalancer needs service.loadBalancerSourceRanges, because /metrics asks for no token" -}}
{{- end -}}

{{- if and .Values.networkPolicy.enabled (not .Values.networkPolicy.from) -}}
  {{- fail "networkPolicy.from is empty, which would admit everyone" -}}
{{- end -}}

{{- range $key, $_ := .Values.podAnnotations -}}
  {{- if hasPrefix "backup.velero.io/" $key -}}
    {{- fail (printf "podAnnotations: %s cannot be set, because the keeper's volume is never backed up" $key) -}}
  {{- end -}}
{{- end -}}
{{- end -}}
