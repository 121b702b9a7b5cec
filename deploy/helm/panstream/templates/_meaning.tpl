{{/*
Refuses a config whose meaning Helm has changed. Helm sorts every map, and reads unquoted text as
numbers and booleans, before any template sees the values. So the chart cannot undo it.
*/}}
{{- define "panstream.meaning" -}}
{{- include "panstream.spelling" (dict "value" .Values.config "at" "config" "holds" "") -}}
{{- range $place, $query := .Values.config.queries -}}
  {{- if and (kindIs "map" $query) (kindIs "map" $query.group_by) -}}
    {{- $at := printf "config.queries[%d] (%v)" $place $query.name -}}
    {{- if kindIs "map" $query.group_by.steps -}}
      {{- fail (printf "%s: Helm sorts a map, so group_by.steps must be a list, in the order of the steps: steps: [{name: viewed, where: {event: viewed}}, {name: paid, where: {event: paid}}]" $at) -}}
    {{- end -}}
    {{- include "panstream.groupKeys" (dict "query" $query "at" $at) -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/* A key of `expected_users` joins a group's values in the order of `fields`, which is now sorted. */}}
{{- define "panstream.groupKeys" -}}
{{- $fields := .query.group_by.fields -}}
{{- if and (kindIs "map" $fields) (kindIs "map" .query.expected_users) (gt (len (default dict $fields)) 1) -}}
  {{- $choices := list -}}
  {{- range $values := $fields -}}
    {{- $texts := list "other" -}}
    {{- range ternary $values (list $values) (kindIs "slice" $values) -}}
      {{- $texts = append $texts (regexQuoteMeta (ternary (toString .) (toJson .) (kindIs "string" .))) -}}
    {{- end -}}
    {{- $choices = append $choices (printf "(%s)" (join "|" $texts)) -}}
  {{- end -}}
  {{- range $key, $_ := omit .query.expected_users "default" "total" -}}
    {{- if not (regexMatch (printf "^%s(/|$)" (join "/" $choices)) $key) -}}
      {{- fail (printf "%s: expected_users has no group %q. Helm sorts group_by.fields, so write the values in the order %s" $.at $key (keys $fields | sortAlpha | join "/")) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/*
Walks the config. `holds` is "names" or "values" where panstream reads text, and otherwise empty.
An event's value may well be true or 200, so those pass, unless the boolean stands among texts.
*/}}
{{- define "panstream.spelling" -}}
{{- $value := .value -}}
{{- if kindIs "map" $value -}}
  {{- range $key, $inner := $value -}}
    {{- $holds := $.holds -}}
    {{- if and (has $key (list "true" "false")) (regexMatch "\\.(where|fields|named\\.[^.]+)$" $.at) -}}
      {{- fail (printf "%s: Helm has read a field's name, such as y or on, as %s; put it in quotation marks" $.at $key) -}}
    {{- else if $holds -}}
      {{- if and (has $key (list "gt" "gte" "lt" "lte" "exists")) (not (regexMatch "\\.(where|fields|named)$" $.at)) }}{{ $holds = "" }}{{ end -}}
    {{- else if has $key (list "where" "fields" "named" "baseline" "placeholder_ids") -}}
      {{- $holds = "values" -}}
    {{- else if has $key (list "name" "of" "to" "field" "user" "time" "batch" "topic" "topics" "group_id" "client_id" "username" "subject" "table") -}}
      {{- $holds = "names" -}}
    {{- end -}}
    {{- include "panstream.spelling" (dict "value" $inner "at" (print $.at "." $key) "holds" $holds) -}}
  {{- end -}}
{{- else if kindIs "slice" $value -}}
  {{- $holds := .holds -}}
  {{- range $value }}{{ if and $holds (kindIs "string" .) }}{{ $holds = "names" }}{{ end }}{{ end -}}
  {{- range $place, $inner := $value -}}
    {{- include "panstream.spelling" (dict "value" $inner "at" (printf "%s[%d]" $.at $place) "holds" $holds) -}}
  {{- end -}}
{{- else if and (kindIs "bool" $value) (eq .holds "names") -}}
  {{- fail (printf "%s: Helm reads NO, on and y as booleans, and has read this as %v; put it in quotation marks" .at $value) -}}
{{- else if and (kindIs "float64" $value) .holds -}}
  {{- if or (ne (floor $value) $value) (ge (maxf $value (mulf $value -1)) 9007199254740992.0) -}}
    {{- fail (printf "%s: Helm reads 1.10 as 1.1, and rounds long numbers. It has read this as %s; put it in quotation marks" .at (toJson $value)) -}}
  {{- end -}}
{{- end -}}
{{- end -}}
