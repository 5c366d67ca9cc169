{{- define "fumehood.selector" -}}
app.kubernetes.io/name: fumehood
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "fumehood.labels" -}}
{{ include "fumehood.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "fumehood.metadata" -}}
name: {{ .Release.Name | quote }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "fumehood.labels" . | nindent 2 }}
{{- end }}

{{- define "fumehood.sandboxNamespace" -}}
{{- $name := .Values.sandboxes.namespace | default (printf "%s-sandboxes" .Release.Name) }}
{{- if eq $name .Release.Namespace }}
{{- fail "sandboxes.namespace must differ from the release's: whoever may start pods there can read its Secrets" }}
{{- end }}
{{- $name }}
{{- end }}
