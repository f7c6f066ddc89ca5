{{- if not (or .Values.postgres.keysSecret .Values.sqlite.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "keyvouch.metadata" . | nindent 2 }}
  # It holds the keys that every node pins. A release of the same name takes it up again.
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.sqlite.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ .Values.sqlite.size }}
{{- end }}
