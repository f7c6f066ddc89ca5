{{- if gt (int .Values.replicas) 1 }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "keyvouch.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  # While the database is away no replica is ready, which must not stop a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "keyvouch.selector" . | nindent 6 }}
{{- end }}
