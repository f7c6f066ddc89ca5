apiVersion: v1
kind: Service
metadata:
  {{- include "keyvouch.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  {{- with .Values.service.externalTrafficPolicy }}
  externalTrafficPolicy: {{ . }}
  {{- end }}
  selector:
    {{- include "keyvouch.selector" . | nindent 4 }}
  ports:
    - name: {{ .Values.tls.behindProxy | ternary "http" "https" }}
      port: {{ .Values.service.port }}
      targetPort: api
      {{- with .Values.service.nodePort }}
      nodePort: {{ . }}
      {{- end }}
