{{/* What the release's objects are called, and how they find each other. */}}

{{- define "keyvouch.name" -}}
{{- contains "keyvouch" .Release.Name | ternary .Release.Name (printf "%s-keyvouch" .Release.Name) -}}
{{- end }}

{{- define "keyvouch.selector" -}}
app.kubernetes.io/name: keyvouch
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "keyvouch.metadata" -}}
name: {{ include "keyvouch.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "keyvouch.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
