{{/* Each takes the list (root, value). */}}

{{- define "space.labels" -}}
app.kubernetes.io/name: space
app.kubernetes.io/instance: {{ (index . 0).Release.Name | quote }}
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{- define "space.secretVariable" -}}
- name: SPACE_{{ index . 1 | upper | replace "-" "_" }}
  valueFrom:
    secretKeyRef: {name: {{ (index . 0).Values.secretName | quote }}, key: {{ index . 1 }}}
{{- end }}

{{/* Service links would add variables named SPACE_*, like the daemon's settings. */}}
{{- define "space.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
imagePullSecrets: {{ toJson (index . 0).Values.imagePullSecrets }}
nodeSelector: {{ toJson (index . 1).nodeSelector }}
tolerations: {{ toJson (index . 1).tolerations }}
{{- end }}

{{/* Takes a map. Helm would print a large number with an exponent. */}}
{{- define "space.flags" -}}
{{- range $name, $value := . }}
- {{ printf "--%s=%s" $name (ternary (toString $value) (toJson $value) (kindIs "string" $value)) | quote }}
{{- end }}
{{- end }}
