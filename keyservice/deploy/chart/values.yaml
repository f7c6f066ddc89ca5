image:
  # Required: where you pushed the image that keyservice/deploy/Containerfile builds.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Required: each https://HOST[:PORT] at which nodes and people reach the service. A node's helper
# runs on the host, where the cluster's own DNS names do not resolve.
urls: []

# More than one needs PostgreSQL.
replicas: 1

# The default: the database and the keys on one volume, which `helm uninstall` leaves in place.
sqlite:
  size: 2Gi
  # The cluster's default if empty. It must not be NFS or the like, whose locks SQLite cannot trust.
  storageClass: ""
  # A claim of your own, instead of the chart's.
  existingClaim: ""

postgres:
  # Setting this chooses PostgreSQL. It names a Secret with the files keyring.json, admin.token and
  # database.url from `keyvouch init` or `keyvouch restore`. The chart never changes or deletes it.
  keysSecret: ""
  # Takes the database's URL from another Secret instead, such as a database operator's.
  urlSecret:
    name: ""
    key: uri
  # A Secret whose ca.crt becomes /etc/keyvouch/db-ca.pem, for `sslrootcert` in that URL.
  caSecret: ""

tls:
  # A kubernetes.io/tls Secret for browsers and API clients. Nodes still get the service's own
  # certificate. Restart the pods when it is renewed.
  secret: ""
  # Serve plain HTTP, because an Ingress or another proxy ends TLS.
  behindProxy: false

# Addresses or networks whose X-Forwarded-For header is believed.
trustedProxies: []

service:
  type: ClusterIP
  port: 7422
  nodePort: null
  # With a LoadBalancer or NodePort, `Local` keeps clients' addresses for the audit trail.
  externalTrafficPolicy: ""
  annotations: {}

# An Ingress for the hosts of `urls`. It needs tls.behindProxy.
ingress:
  enabled: false
  className: ""
  # The controller's default certificate if empty.
  tlsSecret: ""
  annotations: {}

# Run the pod with its volume but without the service, to restore a backup into it.
maintenance: false

# "[::]" on an IPv6 cluster.
listenAddress: 0.0.0.0
logFormat: json

resources:
  requests:
    cpu: 100m
    memory: 128Mi

# On OpenShift, which assigns the ids, set runAsUser, runAsGroup and fsGroup to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  # Otherwise each start would open the private keys to the group.
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault

podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
