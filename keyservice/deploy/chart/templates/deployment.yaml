{{- $postgres := .Values.postgres }}
{{- $scheme := .Values.tls.behindProxy | ternary "HTTP" "HTTPS" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "keyvouch.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  # A replica that is running does not notice a migration. Nodes answer from their caches meanwhile.
  strategy:
    type: Recreate
  selector:
    matchLabels:
      {{- include "keyvouch.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "keyvouch.selector" . | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- if $postgres.keysSecret }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "keyvouch.selector" $ | nindent 14 }}
        {{- end }}
      {{- end }}
      containers:
        - name: keyvouch
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          {{- if .Values.maintenance }}
          command: [sh, -c, "trap 'exit 0' TERM; sleep infinity & wait"]
          {{- else }}
          args:
            - serve
            - --listen={{ .Values.listenAddress }}:7422
            - --log-format={{ .Values.logFormat }}
            {{- if $postgres.keysSecret }}
            - --existing
            {{- end }}
            {{- range .Values.urls }}
            - {{ printf "--url=%s" . | quote }}
            {{- end }}
            {{- range .Values.trustedProxies }}
            - {{ printf "--trusted-proxy=%s" . | quote }}
            {{- end }}
            {{- if .Values.tls.behindProxy }}
            - --behind-tls-proxy
            {{- else if .Values.tls.secret }}
            - --tls-cert=/etc/keyvouch/tls/tls.crt
            - --tls-key=/etc/keyvouch/tls/tls.key
            {{- end }}
          ports:
            - name: api
              containerPort: 7422
          # It answers only once the database is migrated, which may take minutes.
          startupProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
            periodSeconds: 2
            failureThreshold: 300
          # Not /readyz: a restart does nothing for a database that is away.
          livenessProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: api, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 2
          {{- end }}
          env:
            - name: KEYVOUCH_DATA_DIR
              value: /var/lib/keyvouch-server
            {{- if $postgres.keysSecret }}
            - name: KEYVOUCH_DATABASE
              valueFrom:
                secretKeyRef:
                  {{- if $postgres.urlSecret.name }}
                  name: {{ quote $postgres.urlSecret.name }}
                  key: {{ quote $postgres.urlSecret.key }}
                  {{- else }}
                  name: {{ quote $postgres.keysSecret }}
                  key: database.url
                  {{- end }}
            {{- end }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /var/lib/keyvouch-server}
            - {name: tmp, mountPath: /tmp}
            {{- if $postgres.keysSecret }}
            # A whole volume, which the kubelet keeps current, so rotated keys need no restart.
            - {name: keys, mountPath: /var/lib/keyvouch-server/keys, readOnly: true}
            - {name: admin-token, mountPath: /var/lib/keyvouch-server/admin.token, subPath: admin.token, readOnly: true}
            {{- end }}
            {{- if $postgres.caSecret }}
            - {name: db-ca, mountPath: /etc/keyvouch/db-ca.pem, subPath: ca.crt, readOnly: true}
            {{- end }}
            {{- if .Values.tls.secret }}
            - {name: tls, mountPath: /etc/keyvouch/tls, readOnly: true}
            {{- end }}
      volumes:
        - name: tmp
          emptyDir: {}
        {{- if $postgres.keysSecret }}
        # In memory, since the service notes the database's URL there. It also keeps a copy of
        # the helper there, for `keyvouch bootstrap`.
        - name: data
          emptyDir: {medium: Memory, sizeLimit: 64Mi}
        - name: keys
          secret:
            secretName: {{ quote $postgres.keysSecret }}
            defaultMode: 288 # 0440
            items: [{key: keyring.json, path: keyring.json}]
        - name: admin-token
          secret:
            secretName: {{ quote $postgres.keysSecret }}
            defaultMode: 288
            items: [{key: admin.token, path: admin.token}]
        {{- else }}
        - name: data
          persistentVolumeClaim:
            claimName: {{ .Values.sqlite.existingClaim | default (include "keyvouch.name" .) | quote }}
        {{- end }}
        {{- with $postgres.caSecret }}
        - name: db-ca
          secret:
            secretName: {{ quote . }}
            items: [{key: ca.crt, path: ca.crt}]
        {{- end }}
        {{- with .Values.tls.secret }}
        - name: tls
          secret:
            secretName: {{ quote . }}
            defaultMode: 288
        {{- end }}
