# Made by `keyvouch bootstrap`. It holds a join token.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: "99-@ROLE@-keyvouch"
  labels:
    machineconfiguration.openshift.io/role: "@ROLE@"
spec:
  config: @IGNITION@
