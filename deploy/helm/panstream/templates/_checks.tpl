{{/* Refuses values that would lose the state, split it, or put a secret in the ConfigMap. */}}
{{- define "panstream.checks" -}}
{{- $config := .Values.config -}}

{{- range list "kafka" "events" "queries" -}}
  {{- $_ := required (printf "config.%s is required; see deploy/helm/values-example.yaml" .) (get $config .) -}}
{{- end -}}

{{- if or (dig "state" "dir" "" $config) (dig "state" "key_dir" "" $config) (dig "http" "listen" "" $config) -}}
  {{- fail "the chart sets config.state.dir, config.state.key_dir and config.http.listen" -}}
{{- end -}}

{{- range list "kafka.sasl.password" "kafka.sasl.client_secret" "kafka.tls.key_password" "http.bearer_token" "events.registry.password" "events.registry.token" "keeper.token" "keeper.tls.key_password" -}}
  {{- $value := $config -}}
  {{- range splitList "." . -}}
    {{- if kindIs "map" $value }}{{ $value = get $value . }}{{ else }}{{ $value = "" }}{{ end -}}
  {{- end -}}
  {{- if and $value (not (regexMatch "^\\$\\{\\w+\\}$" (toString $value))) -}}
    {{- fail (printf "config.%s would be readable in the ConfigMap; use a file of the Secret, or ${VAR}" .) -}}
  {{- end -}}
{{- end -}}

{{- if and .Values.secret.existing .Values.secret.files -}}
  {{- fail "give secret.existing or secret.files, not both" -}}
{{- end -}}

{{- if gt (len (compact (list (include "panstream.open" .) (.Values.access).existingSecret (include "panstream.tokenInConfig" .)))) 1 -}}
  {{- fail "give only one of access.open, access.existingSecret and a token under config.http" -}}
{{- end -}}

{{- if or $config.keeper (.Values.keeper).existingSecret -}}
  {{- $_ := required "config.keeper.url is required to use a keeper" ($config.keeper).url -}}
  {{- if ne (len (compact (list (.Values.keeper).existingSecret $config.keeper.token $config.keeper.token_file))) 1 -}}
    {{- fail "give the keeper's token in one place: keeper.existingSecret, or else under config.keeper" -}}
  {{- end -}}
  {{- if and (.Values.keeper).existingSecret (include "panstream.keeperCaKey" .) (kindIs "map" $config.keeper.tls) $config.keeper.tls.ca_file -}}
    {{- fail "config.keeper.tls.ca_file needs an empty keeper.caKey" -}}
  {{- end -}}
{{- end -}}

{{- if .Values.state.inMemory -}}
  {{- fail "state.inMemory does not exist; only the keys can be in memory" -}}
{{- end -}}

{{- if and .Values.keys.inMemory (ne (dig "state" "on_missing" "" $config) "start_fresh") -}}
  {{- fail "keys.inMemory loses the key with each pod, so it needs config.state.on_missing: start_fresh" -}}
{{- end -}}

{{- if gt (int .Values.replicas) 1 -}}
  {{- if or .Values.keys.inMemory (ne .Values.state.accessMode "ReadWriteMany") (ne .Values.keys.accessMode "ReadWriteMany") -}}
    {{- fail "replicas share one state and key, so state.accessMode and keys.accessMode must be ReadWriteMany, without keys.inMemory" -}}
  {{- end -}}
{{- end -}}
{{- end -}}
