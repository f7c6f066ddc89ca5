{{/* Refuses values that cannot work together. It renders nothing. */}}
{{- with .Values }}

{{- if not .image.repository }}
  {{- fail "set image.repository to where you pushed the image that keyservice/deploy/Containerfile builds" }}
{{- end }}
{{- if not .urls }}
  {{- fail "set urls to where nodes reach the service, such as {https://keys.example.com:7422}" }}
{{- end }}
{{- range .urls }}
  {{- if not (regexMatch `^https://([A-Za-z0-9.-]+|\[[0-9A-Fa-f:]+\])(:[0-9]+)?/?$` .) }}
    {{- fail (printf "urls: write %q as https://HOST[:PORT]" .) }}
  {{- end }}
  {{- if and $.Values.ingress.enabled (regexMatch `^https://([0-9.]+|\[.*\])(:[0-9]+)?/?$` .) }}
    {{- fail (printf "urls: an Ingress routes by name, so give a host name instead of %q" .) }}
  {{- end }}
{{- end }}

{{- if .postgres.keysSecret }}
  {{- if or .sqlite.existingClaim .sqlite.storageClass }}
    {{- fail "postgres.keysSecret chooses PostgreSQL, which uses no volume; unset sqlite.existingClaim and sqlite.storageClass" }}
  {{- end }}
  {{- if .maintenance }}
    {{- fail "maintenance is for SQLite's volume; to stop a service on PostgreSQL, set replicas=0" }}
  {{- end }}
{{- else if or .postgres.urlSecret.name .postgres.caSecret }}
  {{- fail "PostgreSQL needs postgres.keysSecret too, since replicas share their keys; make them with `keyvouch init`" }}
{{- else if gt (int .replicas) 1 }}
  {{- fail "SQLite serves one process; set replicas=1, or postgres.keysSecret for PostgreSQL" }}
{{- else if and .sqlite.existingClaim .sqlite.storageClass }}
  {{- fail "sqlite.existingClaim has its storage class already; unset sqlite.storageClass" }}
{{- end }}

{{- if and .tls.secret .tls.behindProxy }}
  {{- fail "with tls.behindProxy the proxy holds the certificate; unset tls.secret" }}
{{- end }}
{{- if and .ingress.enabled (not .tls.behindProxy) }}
  {{- fail "an Ingress ends TLS, and nodes would refuse its certificate; set tls.behindProxy=true, or use service.type=LoadBalancer instead" }}
{{- end }}
{{- if and (eq .service.type "ClusterIP") (or .service.nodePort .service.externalTrafficPolicy) }}
  {{- fail "service.nodePort and service.externalTrafficPolicy need service.type=NodePort or LoadBalancer" }}
{{- end }}

{{- end }}
