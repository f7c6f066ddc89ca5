{{- if .Values.ingress.enabled }}
{{- $hosts := list }}
{{- range .Values.urls }}
{{- $hosts = append $hosts (urlParse .).hostname | uniq }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "keyvouch.metadata" . | nindent 2 }}
  {{- with .Values.ingress.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: {{ toJson $hosts | lower }}
      {{- with .Values.ingress.tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    {{- range $hosts }}
    - host: {{ lower . | quote }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "keyvouch.name" $ }}
                port:
                  name: http
    {{- end }}
{{- end }}
