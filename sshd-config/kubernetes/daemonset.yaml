# Installs, enrols and upgrades keyvouch-helper on every node. The helper then runs on the host, so
# logins need neither this pod nor the kubelet. docs/guide/kubernetes-nodes.md has the ConfigMap,
# and the join rule or the Secret.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: keyvouch-helper
# It has no role in Kubernetes. Its token only tells the service which node the pod is on.
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: keyvouch-helper
  labels:
    app.kubernetes.io/name: keyvouch-helper
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: keyvouch-helper
  # A node whose install fails never becomes ready, which stops the rollout.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: keyvouch-helper
    spec:
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      priorityClassName: system-node-critical
      # The pod opens no port. hostNetwork lets it start on a node whose network plugin is not
      # ready, which is just when someone needs to log in.
      hostNetwork: true
      serviceAccountName: keyvouch-helper
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        # This container has the host's systemd do the work, so it needs no capabilities. That is
        # still equivalent to root on the host, like any way of changing who can log in.
        - name: install
          image: registry.example.com/keyvouch-helper:0.1.0
          # Variables are listed one by one, so that the ConfigMap cannot set PATH or LD_PRELOAD.
          env:
            - name: KEYVOUCH_URLS
              valueFrom:
                configMapKeyRef: {name: keyvouch-helper, key: KEYVOUCH_URLS, optional: true}
            - name: KEYVOUCH_CLUSTER
              valueFrom:
                configMapKeyRef: {name: keyvouch-helper, key: KEYVOUCH_CLUSTER, optional: true}
            - name: KEYVOUCH_PIN
              valueFrom:
                configMapKeyRef: {name: keyvouch-helper, key: KEYVOUCH_PIN, optional: true}
            - name: KEYVOUCH_SETUP_FLAGS
              valueFrom:
                configMapKeyRef: {name: keyvouch-helper, key: KEYVOUCH_SETUP_FLAGS, optional: true}
            - name: KEYVOUCH_STATE
              valueFrom:
                configMapKeyRef: {name: keyvouch-helper, key: KEYVOUCH_STATE, optional: true}
            - name: KEYVOUCH_UNINSTALL_FLAGS
              valueFrom:
                configMapKeyRef: {name: keyvouch-helper, key: KEYVOUCH_UNINSTALL_FLAGS, optional: true}
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          resources:
            requests: {cpu: 1m, memory: 16Mi}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            # The default SELinux and AppArmor policies both deny containers the system bus.
            seLinuxOptions:
              type: spc_t
            appArmorProfile:
              type: Unconfined
          volumeMounts:
            - {name: system-bus, mountPath: /run/dbus/system_bus_socket, readOnly: true}
            - {name: handover, mountPath: /run/keyvouch-daemonset}
            - {name: join-token, mountPath: /etc/keyvouch-join, readOnly: true}
            - {name: identity, mountPath: /etc/keyvouch-identity, readOnly: true}
      containers:
        # A DaemonSet's pod has to keep running. This container has no mounts and is not root.
        - name: idle
          image: registry.example.com/keyvouch-helper:0.1.0
          command: [sh, -c, "trap 'exit 0' TERM; sleep infinity & wait"]
          resources:
            requests: {cpu: 1m, memory: 4Mi}
            limits: {memory: 32Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
      volumes:
        - name: system-bus
          hostPath: {path: /run/dbus/system_bus_socket, type: Socket}
        # The host keeps /run in memory, so the token is never written to disk.
        - name: handover
          hostPath: {path: /run/keyvouch-daemonset, type: DirectoryOrCreate}
        # For a join rule. Set the audience to one of the service's URLs.
        - name: identity
          projected:
            defaultMode: 256 # 0400
            sources:
              - serviceAccountToken: {path: token, audience: "https://keys.example.com:7422", expirationSeconds: 600}
        # The token is optional, because neither an enrolled node nor a join rule needs one.
        - name: join-token
          secret:
            secretName: keyvouch-join
            optional: true
            defaultMode: 256 # 0400
