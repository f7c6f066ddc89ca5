# Installs, enrols and upgrades keyvouch-helper on every node. The helper then runs on the host, so
# logins need neither this pod nor the kubelet. docs/guide/kubernetes-nodes.md has the ConfigMap
# and the Secret.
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
  # A node whose install fails never gets ready, which stops the rollout.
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
      # It opens no port. Without this, no pod starts on a node whose network plugin is not ready,
      # which is a node that someone will want to log in to.
      hostNetwork: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        # It asks the host's systemd to do the work, so it needs no capability. That request is as
        # good as root on the host, as is any way to change who can log in there.
        - name: install
          image: registry.example.com/keyvouch-helper:0.1.0
          # One by one, so that the ConfigMap cannot set PATH or LD_PRELOAD.
          env:
            - name: KEYVOUCH_URLS
              valueFrom:
                configMapKeyRef: {name: keyvouch-helper, key: KEYVOUCH_URLS, optional: true}
            - name: KEYVOUCH_CLUSTER
              valueFrom:
                configMapKeyRef: {name: keyvouch-helper, key: KEYVOUCH_CLUSTER, optional: true}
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
            # Both default policies keep containers off the system bus.
            seLinuxOptions:
              type: spc_t
            appArmorProfile:
              type: Unconfined
          volumeMounts:
            - {name: system-bus, mountPath: /run/dbus/system_bus_socket, readOnly: true}
            - {name: handover, mountPath: /run/keyvouch-daemonset}
            - {name: join-token, mountPath: /etc/keyvouch-join, readOnly: true}
      containers:
        # A DaemonSet's pod has to keep running. This part has no mount and is not root.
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
        # In memory on the host, so the token reaches no disk.
        - name: handover
          hostPath: {path: /run/keyvouch-daemonset, type: DirectoryOrCreate}
        # A node that is enrolled needs none.
        - name: join-token
          secret:
            secretName: keyvouch-join
            optional: true
            defaultMode: 256 # 0400
